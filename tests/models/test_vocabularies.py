"""The bytes of each token, against the tokenizer's own encoding and decoding."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from importlib.resources import files

import pytest
from support import reachable, tiny_gpt2
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import ByT5Tokenizer, MistralCommonBackend, PreTrainedTokenizerFast

import exprgen
from exprgen.constraints.sources import compile_grammar
from exprgen.errors import ModelError
from exprgen.models.vocabularies import vocabulary_of

TEXT = "a café, 語😀\n\tx  y"
LETTERS = list("acefty,.")


def built(names, decoder, normalizer=None, pre_tokenizer=None, **options):
    ids = {name: token for token, name in enumerate(["<eos>", *names])}
    backend = Tokenizer(models.BPE(ids, [], **options))
    backend.decoder, backend.normalizer, backend.pre_tokenizer = decoder, normalizer, pre_tokenizer
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")


def byte_level():
    return built(
        sorted(pre_tokenizers.ByteLevel.alphabet()), decoders.ByteLevel(), None, pre_tokenizers.ByteLevel(False)
    )


def sentencepiece(words=(*LETTERS, "▁a", "▁tea", "é", "�"), prepend=True):
    """As Llama has it, or without the leading space as Gemma."""
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *[decoders.Strip(" ", 1)] * prepend]
    spaces = normalizers.Sequence([*[normalizers.Prepend("▁")] * prepend, normalizers.Replace(" ", "▁")])
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *words]
    return built(names, decoders.Sequence(steps), spaces, byte_fallback=True)


def mistral(name):
    return MistralCommonBackend(files("mistral_common") / "data" / name)


def with_added(tokenizer):
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in ("<expr>", "café", "é2", "日本", "two words")])
    return tokenizer


WHOLE = {
    "byte-level": byte_level,
    "llama": sentencepiece,
    "gemma": lambda: sentencepiece(prepend=False),
    "bytes alone": lambda: sentencepiece(words=()),
    "byt5": ByT5Tokenizer,
    "tekken": lambda: mistral("tekken_240911.json"),
    "mistral sentencepiece": lambda: mistral("mistral_instruct_tokenizer_240323.model.v3"),
}
PARTIAL = {
    "metaspace": lambda: built([*LETTERS, "▁", "▁tea", "é"], decoders.Metaspace()),
    "wordpiece": lambda: built([*LETTERS, "##a", "##é", "tea", "n't"], decoders.WordPiece()),
    "no decoder": lambda: built(["yes", "no"], None),
    "added to byte-level": lambda: with_added(byte_level()),
    "added to llama": lambda: with_added(sentencepiece()),
    "added to byt5": lambda: with_added(ByT5Tokenizer()),
}


def decoded(tokenizer, tokens):
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("kind", [*WHOLE, *PARTIAL])
def test_any_tokens_decode_to_the_text_that_was_judged(kind):
    tokenizer, rng = (WHOLE | PARTIAL)[kind](), random.Random(0)
    vocabulary = vocabulary_of(tokenizer)
    whole = [
        token for token, piece in enumerate(vocabulary.pieces) if piece and "�" not in piece.decode(errors="replace")
    ]
    prompt = [next(token for token in whole if vocabulary.pieces[token].strip().isalpha())]
    for _ in range(200):
        tokens = rng.choices(rng.choice([whole, whole[-8:]]), k=rng.randint(1, 4))
        assert decoded(tokenizer, prompt + tokens) == decoded(tokenizer, prompt) + vocabulary.text(tokens)
    if kind in WHOLE:
        assert vocabulary.text(tokenizer.encode(TEXT, add_special_tokens=False)).removeprefix(" ") == TEXT
        assert len(vocabulary.single_bytes) == 256
        model = tiny_gpt2(vocab_size=len(tokenizer), n_layer=1, n_embd=4)
        assert exprgen.generate(model, tokenizer, "Tea:", 'start: " café😀"', 12) == [" café😀"]


def test_gpt2s_tokens_spell_any_text(tokenizer, vocabulary):
    text = TEXT + "".join(map(chr, range(1, 0xD000, 37))) + "\ufffd\ufffd"
    assert vocabulary.text(tokenizer.encode(text)) == text and vocabulary.pieces.count(b"") == 1


def test_byt5_can_write_every_text():
    tokenizer = ByT5Tokenizer()
    automaton = compile_grammar('start: "café" | "tea"', vocabulary_of(tokenizer))
    assert {decoded(tokenizer, list(tokens)) for tokens in reachable(automaton, 9)} == {"café", "tea"}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (byte_level, ["<expr>", "", "", "日本", "two words"]),
        (sentencepiece, [" <expr>", " café", " é2", " 日本", " two words"]),
    ],
)
def test_an_added_token_is_read_as_it_decodes_or_masked_if_that_is_broken(make, expected):
    assert [piece.decode() for piece in vocabulary_of(with_added(make())).pieces[-5:]] == expected


@pytest.mark.parametrize(
    ("names", "decoder"),
    [
        (["t", "e", "a", "a</w>", "tea</w>"], decoders.BPEDecoder()),
        (["a</w>", "tea</w>", "t", "e", "a"], decoders.BPEDecoder()),
        (["a", "b", "|"], decoders.CTC()),
        (["a", "b", "c"], decoders.Sequence([decoders.Fuse(), decoders.Replace("ab", "x")])),
    ],
)
def test_tokens_whose_text_depends_on_their_neighbours_are_refused(names, decoder):
    with pytest.raises(ModelError, match="cannot guide the tokenizer .*token"):
        vocabulary_of(built(names, decoder))


def test_a_changed_tokenizer_is_read_again():
    tokenizer = built(["a", "▁b", "c"], decoders.Fuse())
    first = vocabulary_of(tokenizer)
    assert first.pieces == [b"", b"a", "▁b".encode(), b"c"] and vocabulary_of(tokenizer) is first
    tokenizer.backend_tokenizer.decoder = decoders.Metaspace()
    assert vocabulary_of(tokenizer).pieces == [b"", b"a", b" b", b"c"]
    tokenizer.backend_tokenizer.model = built(["x", "y", "z"], None).backend_tokenizer.model
    assert vocabulary_of(tokenizer).pieces == [b"", b"x", b"y", b"z"]
    tokenizer.add_tokens(["new"])
    tokenizer.pad_token = "y"
    assert vocabulary_of(tokenizer).pieces == [b"", b"x", b"", b"z", b"new"]


def test_threads_share_one_vocabulary_that_can_be_pickled_and_copied():
    with ThreadPoolExecutor(4) as pool:
        (vocabulary,) = set(pool.map(vocabulary_of, [ByT5Tokenizer()] * 4))
    for copy in (pickle.loads(pickle.dumps(vocabulary)), deepcopy(vocabulary)):
        assert reachable(compile_grammar('start: "é"', copy), 5) == {(0xC3 + 3, 0xA9 + 3)}
