"""Reads and writes XGBoost's model files, in JSON and UBJSON, without XGBoost itself.

A *document* is the parsed content of such a file. Start reading at `conversion`, which is behind `Booster.to_xgboost`,
`save_xgboost` and `from_xgboost`. `exporting` and `importing` turn a model into a document and back, and `documents`
turns a document into bytes and back. The other modules each handle one part of the document.
"""
