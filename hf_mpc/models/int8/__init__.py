"""The int8 backend, which runs a model in CTranslate2."""
