"""Reads a picture of two lines with RapidOCR, which runs three models."""

import json

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

picture = Image.new("RGB", (480, 160), "white")
for top, line in ((25, "One model, many devices"), (90, "Invoice 2048 is paid")):
    ImageDraw.Draw(picture).text((20, top), line, "black", ImageFont.load_default(36))
result = RapidOCR()(np.asarray(picture))
print(json.dumps({"answer": result.txts, "numbers": [float(score) for score in result.scores]}))
