"""Analyses texts with Python's transformers: peer.py FUNCTION LABELS INPUT.json OUTPUT.json.

The texts are sorted by length and batched, which is the fastest ordinary way to use it.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

BATCH = 32
Analysis = Callable[[list[str]], list[Any]]


def entities(_: list[str]) -> Analysis:
    find = transformers.pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="first")

    def described(text: str, found: dict[str, Any]) -> dict[str, Any]:
        name = text[found["start"] : found["end"]]
        return {"text": name, "kind": found["entity_group"], "score": float(found["score"])}

    return lambda texts: [[described(t, e) for e in all_] for t, all_ in zip(texts, find(texts, batch_size=BATCH))]


def sentiment(_: list[str]) -> Analysis:
    judge = transformers.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")

    def described(verdict: dict[str, Any]) -> dict[str, Any]:
        sign = 1 if verdict["label"] == "POSITIVE" else -1
        return {"label": verdict["label"].lower(), "score": sign * (2 * verdict["score"] - 1)}

    return lambda texts: [described(verdict) for verdict in judge(texts, batch_size=BATCH)]


def categorize(labels: list[str]) -> Analysis:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)

    def embedded(texts: list[str]) -> Any:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        states = model(**tokens).last_hidden_state * tokens["attention_mask"].unsqueeze(-1)
        return torch.nn.functional.normalize(states.sum(1))

    def analyse(texts: list[str]) -> list[str]:
        meanings = torch.cat([embedded(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)])
        return [labels[index] for index in (meanings @ embedded(labels).T).argmax(1)]

    return analyse


def main(function: str, labels: str, source: str, target: str) -> None:
    texts: list[str] = [row["text"] for row in json.loads(Path(source).read_bytes())]
    analyse = {"entities": entities, "sentiment": sentiment, "categorize": categorize}[function](labels.split(","))
    started = time.perf_counter()
    ordered = sorted(texts, key=len)
    with torch.inference_mode():
        answers = dict(zip(ordered, analyse(ordered)))
    result = {"seconds": time.perf_counter() - started, "answers": [answers[text] for text in texts]}
    Path(target).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
