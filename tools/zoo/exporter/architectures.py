"""Loads each architecture from the hub with its real weights, cut to a size that a simulator can compile."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from . import samples

LAYERS = 2
"""How many of a transformer's layers are kept. The later ones only repeat the same ops."""


class Loaded(NamedTuple):
    """A model, the arguments to call it with, and the fields of its result that the export keeps."""

    model: torch.nn.Module
    inputs: dict[str, np.ndarray]
    outputs: tuple[str, ...]


def _load(kind: str, repository: str, **settings: Any) -> Any:
    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, **settings)


def _encoder(repository: str, kind: str = "AutoModel") -> Loaded:
    model = _load(kind, repository, num_hidden_layers=LAYERS)
    return Loaded(model, samples.text(repository), ("last_hidden_state",))


def _bert() -> Loaded:
    model, inputs, outputs = _encoder("google-bert/bert-base-uncased")
    segments = np.zeros_like(inputs["input_ids"])
    return Loaded(model, {**inputs, "token_type_ids": segments}, (*outputs, "pooler_output"))


def _decoder(repository: str) -> Loaded:
    model = _load("AutoModelForCausalLM", repository, num_hidden_layers=LAYERS, use_cache=False)
    return Loaded(model, samples.text(repository), ("logits",))


def _resnet50() -> Loaded:
    model = _load("ResNetForImageClassification", "microsoft/resnet-50")
    return Loaded(model, {"pixel_values": samples.picture(224)}, ("logits",))


def _vit() -> Loaded:
    model = _load("ViTForImageClassification", "google/vit-base-patch16-224", num_hidden_layers=LAYERS)
    return Loaded(model, {"pixel_values": samples.picture(224)}, ("logits",))


def _dinov2() -> Loaded:
    model = _load("Dinov2Model", "facebook/dinov2-small", num_hidden_layers=LAYERS)
    return Loaded(model, {"pixel_values": samples.picture(112)}, ("last_hidden_state",))


def _detr() -> Loaded:
    """DETR on transformers' own ResNet-50. Its default, the same network from timm, needs torchvision."""
    repository, prefix = "facebook/detr-resnet-50", "model.backbone.conv_encoder.model."
    config = transformers.DetrConfig.from_pretrained(repository, encoder_layers=LAYERS, decoder_layers=LAYERS)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    model = _load("DetrForObjectDetection", repository, config=config)
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    model.model.backbone.model.load_state_dict(
        {
            _resnet_name(name.removeprefix(prefix)): weight
            for name, weight in stored.items()
            if name.startswith(prefix) and not name.endswith("num_batches_tracked")
        }
    )
    mask = np.ones((1, 128, 128), np.int64)
    mask[:, 96:] = 0
    inputs = {"pixel_values": samples.picture(128) * mask.astype(np.float32), "pixel_mask": mask}
    return Loaded(model, inputs, ("logits", "pred_boxes"))


def _resnet_name(name: str) -> str:
    """The name in transformers of the ResNet weight that timm calls `name`."""
    *block, part, field = name.replace("downsample.0", "conv0").replace("downsample.1", "bn0").split(".")
    kind, position = "convolution" if part.startswith("conv") else "normalization", int(part[-1])
    if not block:
        return f"embedder.embedder.{kind}.{field}"
    branch = f"layer.{position - 1}" if position else "shortcut"
    return f"encoder.stages.{int(block[0][-1]) - 1}.layers.{block[1]}.{branch}.{kind}.{field}"


def _whisper() -> Loaded:
    """Both halves in one graph, listening to two seconds in place of thirty."""
    repository, seconds = "openai/whisper-tiny", 2
    model = _load(
        "WhisperForConditionalGeneration",
        repository,
        encoder_layers=LAYERS,
        decoder_layers=LAYERS,
        use_cache=False,
    )
    encoder = model.model.encoder
    model.config.max_source_positions = positions = 50 * seconds
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions])
    extractor = transformers.WhisperFeatureExtractor(chunk_length=seconds)
    features = extractor(samples.voice(seconds), sampling_rate=samples.SAMPLE_RATE, return_tensors="np")
    said = transformers.AutoTokenizer.from_pretrained(repository)(" The ferry left at dawn.").input_ids[:-1]
    inputs = {"input_features": features.input_features, "decoder_input_ids": np.array([said], np.int64)}
    return Loaded(model, inputs, ("logits",))


def _wav2vec2() -> Loaded:
    model = _load("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", num_hidden_layers=LAYERS)
    wave = samples.voice(0.5)
    return Loaded(model, {"input_values": ((wave - wave.mean()) / wave.std())[None]}, ("logits",))


ARCHITECTURES: dict[str, Callable[[], Loaded]] = {
    "distilbert": partial(_encoder, "distilbert/distilbert-base-uncased"),
    "bert": _bert,
    "roberta": partial(_encoder, "FacebookAI/roberta-base"),
    "mpnet": partial(_encoder, "sentence-transformers/all-mpnet-base-v2"),
    "t5_encoder": partial(_encoder, "google-t5/t5-small", "T5EncoderModel"),
    "smollm2": partial(_decoder, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "distilgpt2": partial(_decoder, "distilbert/distilgpt2"),
    "vit": _vit,
    "dinov2": _dinov2,
    "detr": _detr,
    "resnet50": _resnet50,
    "whisper": _whisper,
    "wav2vec2": _wav2vec2,
}
