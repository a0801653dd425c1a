"""The prediction benchmark: `batches` times many rows, and `requests` what a service gets, beside the `engines`."""
