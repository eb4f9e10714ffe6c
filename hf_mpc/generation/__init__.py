"""Planning, decoding and reranking of replies."""
