"""Finds where a recording holds speech, with Silero VAD."""

import json
import sys

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

audio, model = torch.from_numpy(np.load(sys.argv[1])), load_silero_vad(onnx=True)
spans, chances = get_speech_timestamps(audio, model), model.audio_forward(audio, 16000)
print(json.dumps({"answer": spans, "numbers": chances.ravel().tolist()}))
