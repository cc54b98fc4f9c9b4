"""Finds each sentence's nearest neighbour with an encoder of Optimum, without I/O binding and with it."""

import json
import sys

import torch
from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer

sentences = [
    "A cat sleeps.",
    "Prices rose in May.",
    "The kitten takes a nap.",
    "Inflation is up this spring.",
]
tokens = AutoTokenizer.from_pretrained(sys.argv[1])(sentences, padding=True, return_tensors="pt")
model = ORTModelForFeatureExtraction.from_pretrained(sys.argv[1])
nearest, numbers = [], []
for model.use_io_binding in (False, True):
    states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    vectors = torch.nn.functional.normalize(states.sum(1))
    nearest.append((vectors @ vectors.T).fill_diagonal_(-1).argmax(1).tolist())
    numbers += vectors.ravel().tolist()
print(json.dumps({"answer": nearest, "numbers": numbers}))
