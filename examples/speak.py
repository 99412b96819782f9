"""Speak sentences with a Piper voice, and write them to a WAV file.

The voice draws noise, and decides for itself how long each sound lasts. One compile serves sentences of every length.

pip install huggingface_hub  # and espeak-ng, which turns text into phonemes: apt install espeak-ng
python examples/speak.py speech.wav "Hello." "A compiler can speak at any length."
"""

import argparse
import json
import subprocess
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import nnopt

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def phonemes_of(sentence: str, language: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    spoken = subprocess.run(command, input=sentence, capture_output=True, check=True, encoding="utf-8").stdout
    return unicodedata.normalize("NFD", ", ".join(spoken.strip().splitlines())) + "."


def speak(model: nnopt.Model, voice: dict, sentence: str) -> np.ndarray:
    numbers, settings = voice["phoneme_id_map"], voice["inference"]
    known = [phoneme for phoneme in phonemes_of(sentence, voice["espeak"]["voice"]) if phoneme in numbers]
    ids = [number for symbol in "_".join(["^", *known, "$"]) for number in numbers[symbol]]
    scales = [settings["noise_scale"], settings["length_scale"], settings["noise_w"]]
    return model(input=[ids], input_lengths=[len(ids)], scales=scales).ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("sentences", nargs="+")
    options = parser.parse_args()
    voice = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    model = nnopt.compile(hf_hub_download(REPOSITORY, VOICE))

    sound = np.concatenate([speak(model, voice, sentence) for sentence in options.sentences])
    rate = voice["audio"]["sample_rate"]
    with wave.open(options.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"wrote {sound.size / rate:.1f} s of speech, from {model.versions} compiled version")


if __name__ == "__main__":
    main()
