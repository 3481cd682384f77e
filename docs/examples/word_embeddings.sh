#!/bin/sh
# Serves only the word embedding of a real checkpoint, from Hugging Face's cache in place.
# Needs huggingface_hub. Further arguments go to gatherd.

exec gatherd --only '*word_embeddings*' "$@" \
  --map "$(hf download --quiet sentence-transformers/all-MiniLM-L6-v2 model.safetensors)"
