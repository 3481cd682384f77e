"""Serves a real model's word embeddings, and looks up the tokens of a sentence.

Needs torch, huggingface_hub, safetensors and tokenizers<1. Given a server's address, it leaves the
table there under the name "minilm".
"""

import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer

import gatherd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "Keep a big table in one place, and look its rows up from many processes."

weights = load_file(hf_hub_download(MODEL, "model.safetensors"))[
    "embeddings.word_embeddings.weight"
]
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
ids = torch.tensor(tokenizer.encode(TEXT).ids)

with gatherd.connect(sys.argv[1] if len(sys.argv) > 1 else None) as gd:
    table = gd.put(weights, name="minilm")
    rows = table[ids]

expected = torch.nn.functional.embedding(ids, weights)
if not torch.equal(rows.view(torch.int32), expected.view(torch.int32)):
    sys.exit("the rows differ from PyTorch's")
print(f"{len(ids)} rows of {table} equal PyTorch's bit for bit")
