"""What a fitted model can say about itself. `Booster` imports these modules only when it is asked."""
