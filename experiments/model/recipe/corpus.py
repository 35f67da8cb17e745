"""Download the corpus from Debian, train the tokenizer, and write one token array per category."""

import argparse
import random
import re
import subprocess
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from config import Config, read_config

CODE_PACKAGES = [
    "libpython3.11-minimal",
    "libpython3.11-stdlib",
    "libpython3.11-testsuite",
    "python3-django",
    "python3-twisted",
    "python3-sqlalchemy",
    "python3-networkx",
]
PROSE_PACKAGES = [
    "python3.11-doc",
    "python-django-doc",
    "python-sqlalchemy-doc",
    "postgresql-doc-15",
    "sqlite3-doc",
    "llvm-14-doc",
    "erlang-doc",
]
# Tables and generated files would inflate acceptance.
GENERATED = re.compile(r"/(encodings|pydoc_data|locale)/")
LEADING_COMMENTS = re.compile(r"\A(#.*\n|\n)+")
WORD_PATTERN = r"\p{N}|[^\r\n\p{L}\p{N}]?\p{L}+| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
MIN_DOCUMENT_CHARS = 500
MIN_PARAGRAPH_WORDS = 10
TOKENIZER_SAMPLE_CHARS = 4_000_000  # per category


class Paragraphs(HTMLParser):
    """Collects the text of a page's <p> elements."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []
        self.parts: list[str] | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("p", "pre", "table"):
            self.handle_endtag("p")
            self.parts = [] if tag == "p" else None

    def handle_endtag(self, tag: str) -> None:
        if tag == "p" and self.parts is not None:
            self.found.append(" ".join("".join(self.parts).split()))
            self.parts = None

    def handle_data(self, data: str) -> None:
        if self.parts is not None:
            self.parts.append(data)


def package_files(packages: list[str], pattern: str, folder: Path) -> Iterator[Path]:
    """Unpacks each package under `folder`, without installing it, and yields its matching files."""
    for package in packages:
        root = folder / package
        if not root.exists():
            subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
            archive = max(folder.glob(f"{package}_*.deb"))
            subprocess.run(["dpkg", "-x", archive, root], check=True)
        yield from sorted(path for path in root.rglob(pattern) if not path.is_symlink())


def code_documents(folder: Path) -> Iterator[str]:
    for path in package_files(CODE_PACKAGES, "*.py", folder):
        if not GENERATED.search(str(path.relative_to(folder))):
            yield LEADING_COMMENTS.sub("", path.read_text("utf-8", errors="ignore"))


def prose_documents(folder: Path) -> Iterator[str]:
    seen: set[str] = set()
    for path in package_files(PROSE_PACKAGES, "*.html", folder):
        page = Paragraphs()
        page.feed(path.read_text("utf-8", errors="ignore"))
        fresh = [text for text in dict.fromkeys(page.found) if text not in seen]
        seen.update(fresh)
        yield "\n\n".join(text for text in fresh if len(text.split()) >= MIN_PARAGRAPH_WORDS)


def shuffled(documents: Iterator[str]) -> list[str]:
    kept = [text for text in dict.fromkeys(documents) if len(text) >= MIN_DOCUMENT_CHARS]
    random.Random(0).shuffle(kept)
    return kept


def train_tokenizer(corpus: dict[str, list[str]], config: Config) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORD_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        special_tokens=["<bos>", "<eos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    samples = ["".join(texts)[:TOKENIZER_SAMPLE_CHARS] for texts in corpus.values()]
    tokenizer.train_from_iterator(samples, trainer)
    # Without <bos>, the model repeats a short prompt's last token for ever.
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", config.bos_token_id)]
    )
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="holds config.json; gets tokenizer.json")
    parser.add_argument("corpus", type=Path, help="gets the packages, code.npy and prose.npy")
    args = parser.parse_args()
    config = read_config(args.model)
    args.corpus.mkdir(parents=True, exist_ok=True)
    corpus = {
        "code": shuffled(code_documents(args.corpus)),
        "prose": shuffled(prose_documents(args.corpus)),
    }
    tokenizer = train_tokenizer(corpus, config)
    tokenizer.save(str(args.model / "tokenizer.json"), pretty=False)
    for category, texts in corpus.items():
        documents = ([*tokenizer.encode(text).ids, config.eos_token_id] for text in texts)
        tokens = np.concatenate([np.array(ids, np.uint16) for ids in documents])
        np.save(args.corpus / f"{category}.npy", tokens)
        print(f"{category}: {sum(map(len, texts))} characters, {len(tokens)} tokens")


if __name__ == "__main__":
    main()
