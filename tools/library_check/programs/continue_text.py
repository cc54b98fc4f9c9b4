"""Continues a text with a language model of Optimum, without I/O binding and with it."""

import json
import sys

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = ORTModelForCausalLM.from_pretrained(sys.argv[1])
prompt, texts, numbers = tokenizer("The best way to learn a language is", return_tensors="pt"), [], []
for model.use_io_binding in (False, True):
    result = model.generate(
        **prompt, max_new_tokens=8, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    texts.append(tokenizer.decode(result.sequences[0]))
    numbers += result.logits[-1].ravel().tolist()
print(json.dumps({"answer": texts, "numbers": numbers}))
