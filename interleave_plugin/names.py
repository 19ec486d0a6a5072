"""Names that the command line needs before torch is imported."""

TRANSLATION = "mt"
COMPUTE_DTYPES = ("auto", "fp32", "bf16", "int16")
