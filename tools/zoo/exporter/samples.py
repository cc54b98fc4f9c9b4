"""Seeded inputs that resemble real ones, so that a network's values stay in their usual ranges."""

import numpy as np

TOKENS = 32
SAMPLE_RATE = 16_000

_SENTENCE = "The ferry left the harbour at dawn, and by noon we could see the white houses of the island."


def text(repository: str) -> dict[str, np.ndarray]:
    """One sentence in the model's own tokens, padded on the right to `TOKENS`."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repository, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(_SENTENCE, padding="max_length", max_length=TOKENS, return_tensors="np")
    return {name: np.asarray(encoded[name], np.int64) for name in ("input_ids", "attention_mask")}


def picture(side: int, seed: int = 0) -> np.ndarray:
    """Normalised pixels with the spectrum of a photograph: much that is coarse, and little that is fine."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    noise = np.fft.rfft2(random.standard_normal((4, side, side)))
    light, *tints = np.fft.irfft2(noise / np.maximum(frequency, 1 / side) ** 1.3, (side, side))
    pixels = light + 0.4 * np.stack(tints)
    return np.clip((pixels - pixels.mean()) / pixels.std(), -2.1, 2.6).astype(np.float32)[None]


def voice(seconds: float, seed: int = 0) -> np.ndarray:
    """A waveform like a spoken vowel: harmonics of a gliding pitch, in syllables, over faint noise."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(2 * np.pi * time)) / SAMPLE_RATE
    vowel = sum(random.uniform(0.2, 1) / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 25))
    wave = 0.2 * vowel * np.sin(3 * np.pi * time) ** 2 + 0.003 * random.standard_normal(time.size)
    return wave.astype(np.float32)
