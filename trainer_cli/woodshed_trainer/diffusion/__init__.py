"""The formulas that are not specific to one model: small functions on tensors."""
