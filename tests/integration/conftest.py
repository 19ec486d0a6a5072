from support.trained_models import sentencepiece_model, tiny_data

__all__ = ["sentencepiece_model", "tiny_data"]
