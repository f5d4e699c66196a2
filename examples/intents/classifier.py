"""A TF-IDF nearest-neighbour intent classifier, trained on train.csv beside this file."""

import csv
import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np


def terms(text):
    words = re.findall(r"[a-z0-9']+", text.lower())
    return Counter([*words, *pairwise(words)])


with (Path(__file__).parent / "train.csv").open(encoding="utf-8", newline="") as file:
    ROWS = list(csv.DictReader(file))
DOCUMENTS = [terms(row["input"]) for row in ROWS]
FREQUENCY = Counter(term for document in DOCUMENTS for term in document)


def weights(document):
    raw = {
        term: count * math.log(len(ROWS) / FREQUENCY[term])
        for term, count in document.items()
        if term in FREQUENCY
    }
    length = math.hypot(*raw.values()) or 1
    return {term: weight / length for term, weight in raw.items()}


def build_index():
    postings = defaultdict(dict)
    for number, document in enumerate(DOCUMENTS):
        for term, weight in weights(document).items():
            postings[term][number] = weight
    return {term: (np.array([*p]), np.array([*p.values()])) for term, p in postings.items()}


INDEX = build_index()


def classify(text):
    similarity = np.zeros(len(ROWS))
    for term, weight in weights(terms(text)).items():
        rows, their_weights = INDEX[term]
        similarity[rows] += weight * their_weights
    return ROWS[similarity.argmax()]["expected"]
