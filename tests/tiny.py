"""Tiny random bases and threads, made without a network."""

import json
import random

import torch
import transformers as tf
from tokenizers import ByteLevelBPETokenizer

TOKEN_FAMILIES = ["bart", "t5", "gpt2"]
FAMILIES = [*TOKEN_FAMILIES, "causal"]
TEXTS_BY_ACT = {
    "question": ["how do I mount the disk?", "which kernel is that?", "is the cable loose?"],
    "answer": ["run sudo apt-get update first", "edit /etc/fstab and reboot", "use the live cd"],
    "thanks": ["thanks, that worked", "many thanks for the help"],
}
THREAD = [
    {"speaker": "ana", "text": "how do I mount the disk?", "reply_to": None, "act": "question"},
    {"speaker": "raj", "text": "edit /etc/fstab and reboot", "reply_to": 0, "act": "answer"},
    {"speaker": "kim", "text": "which kernel is that?", "reply_to": 0, "act": "question"},
    {"speaker": "ana", "text": "thanks, that worked", "reply_to": 1, "act": "thanks"},
]
SETTINGS = {"max_source_length": 192, "max_target_length": 16, "max_messages": 8, "max_speakers": 4}


def make_tokenizer(family):
    texts = [text for texts in TEXTS_BY_ACT.values() for text in texts] + ["N-Y-N Y-N-Y"]
    if family == "t5":
        words = sorted({word for text in texts for word in text.split()})
        pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -3.0)]
        pieces += [(f"▁{word}", -2.0) for word in words] + [(chr(c), -6.0) for c in range(33, 127)]
        return tf.T5Tokenizer(vocab=pieces, extra_ids=0)
    tokenizer_class = tf.RobertaTokenizer if family == "bart" else tf.GPT2Tokenizer

    bpe = ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"] if family == "bart" else ["<|endoftext|>"]
    texts, size = [f" {text}" for text in texts], 420
    if family == "causal":  # its texts have no leading space, and its headers are text too
        texts += [*map(str.strip, texts), "user1 as helper to user2: question answer thanks"]
        size = 480
    bpe.train_from_iterator(texts, size, 1, False, special)
    model = json.loads(bpe.to_str())["model"]
    return tokenizer_class(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])


def build_causal_model(model_type, vocabulary_size, width=64, **options):
    """Return a two-layer stock decoder with grouped-query attention."""
    shape = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {
        "vocab_size": vocabulary_size,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "pad_token_id": 0,
    }
    config = tf.AutoConfig.for_model(model_type, **shape | heads | tokens | options)
    return tf.AutoModelForCausalLM.from_config(config)


def save_base(family, directory, width=64, positions=1024):
    torch.manual_seed(0)
    tokenizer = make_tokenizer(family)
    size = {"vocab_size": len(tokenizer)}
    if family == "bart":
        both = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
        sides = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in both.items()}
        sides |= {"d_model": width, "max_position_embeddings": positions}
        model = tf.BartForConditionalGeneration(tf.BartConfig(**sides, **size))
        model.generation_config.update(num_beams=4, no_repeat_ngram_size=3, forced_bos_token_id=0)
    elif family == "t5":
        shape = {"d_model": width, "d_kv": width // 2, "d_ff": 64, "num_layers": 2, "num_heads": 2}
        model = tf.T5ForConditionalGeneration(
            tf.T5Config(**shape, **size, decoder_start_token_id=0)
        )
    elif family == "causal":
        model = build_causal_model(
            "llama", len(tokenizer), width, max_position_embeddings=positions
        )
    else:
        shape = {"n_embd": width, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
        model = tf.GPT2LMHeadModel(tf.GPT2Config(n_positions=positions, **shape, **size))
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_encoder(directory):
    tokenizer = make_tokenizer("bart")
    shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    torch.manual_seed(0)
    config = tf.RobertaConfig(vocab_size=len(tokenizer), hidden_size=16, **shape)
    tf.RobertaModel(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def make_random_thread(rng, length, speakers=3):
    acts = [rng.choice(list(TEXTS_BY_ACT)) for _ in range(length)]
    return [
        {
            "speaker": f"nick{rng.randrange(speakers)}",
            "text": rng.choice(TEXTS_BY_ACT[act]),
            "reply_to": rng.randrange(i) if i else None,
            "act": act if rng.random() < 0.9 else None,
        }
        for i, act in enumerate(acts)
    ]


def write_table(path, threads=60):
    rng = random.Random(0)
    rows = [
        {"thread_id": f"t{t}", "id": i, **message}
        for t in range(threads)
        for i, message in enumerate(make_random_thread(rng, rng.randint(2, 6)))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
