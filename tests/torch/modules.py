"""Modules as researchers write them. Those in AWKWARD take rows of 24 numbers, and nothing in them is random."""

import random

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Rows(nn.Module):
    """`body(self, x)` between two dense layers."""

    def __init__(self, body, **layers):
        super().__init__()
        self.first, self.body = nn.Linear(24, 24), body
        for name, it in layers.items():
            self.register_buffer(name, it) if type(it) is torch.Tensor else setattr(self, name, it)
        self.last = nn.Linear(24, 3)

    def forward(self, x):
        return self.last(self.body(self, self.first(x)))


def stopped(self, x):
    with torch.no_grad():
        scale = self.first.weight.abs().mean() + x.abs()
    return x / scale + (x.round() - x).detach() * x + x.data * x


def averaged(self, x):
    if self.training:
        self.count += 1
        self.mean.data.lerp_(x.detach().mean(0), 0.3)
    return x * self.count + self.mean


def overwritten(self, x):
    y = x.clone()
    y[:, ::2] = 1
    y[:, 3:9] *= x[:, :6]
    y[y > 0.5] = 0.25
    return y.clamp_(-0.4, 0.9)


def recurrent(self, x):
    both, last = self.gru(x.view(-1, 4, 6))
    projected, (_, cell) = self.lstm(both.transpose(0, 1))
    return torch.cat([self.rnn(projected)[0][-1], cell[1], last[0]], 1)


def packed(self, x):
    tokens, lengths = x.view(-1, 6, 4), (x[:, :5] > 0).sum(1) + 1
    outputs, (last, _) = self.lstm(pack_padded_sequence(tokens, lengths.cpu(), True, enforce_sorted=False))
    padded, _ = pad_packed_sequence(self.gru(outputs)[0], True, padding_value=0.5, total_length=6)
    return torch.cat([padded.flatten(1), *last], 1)


def variational(self, x):
    posterior = torch.distributions.Normal(x, F.softplus(x))
    return torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0)).tanh()


def crossed(self, x):
    tokens = x.view(len(x), 6, 4)
    mixed, _ = self.attention(tokens[:, :2], tokens, tokens, attn_mask=self.bias, need_weights=False)
    return mixed.repeat(1, 3, 1).flatten(1)


def routed(self, x):
    weights, experts = self.router(x).softmax(-1).topk(2)
    return torch.einsum("bk,bkio,bi->bo", weights, self.experts[experts], x)


def normed(self, x):
    """Three RMS norms that are spelled out, and four things that only look like one."""
    rows = x.view(-1, 3, 8)
    y = self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)).to(x.dtype)
    y = y * ((y * y).mean(1, keepdim=True) + 0.2).pow(-0.5) * (1 + self.gain) * self.gain
    y = y + (rows / (rows.square().mean(2, keepdim=True) + 0.3).sqrt() * self.gain[:3, None]).flatten(1)
    y = y + x.sin() * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)
    y = y + (rows * torch.rsqrt(rows.pow(2).mean(1, keepdim=True) + 0.1)).flatten(1)
    y = y + x * torch.rsqrt(torch.add(x.pow(2).mean(-1, keepdim=True), 0.1, alpha=3))
    return y + x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 0.1)


AWKWARD = {
    "normed": lambda: Rows(normed, gain=nn.Parameter(torch.randn(24))),
    "stopped": lambda: Rows(stopped),
    "averaged": lambda: Rows(averaged, mean=torch.zeros(24), count=torch.tensor(1)),
    "overwritten": lambda: Rows(overwritten),
    "siamese": lambda: Rows(lambda self, x: self.norm(x) * self.norm(x.sin()), norm=nn.BatchNorm1d(24)),
    "fixed_batch": lambda: Rows(
        lambda self, x: self.norm(x.view(int(x.shape[0]) * 2, 12)).view(-1, 24), norm=nn.BatchNorm1d(12)
    ),
    "looped": lambda: Rows(lambda self, x: torch.stack([row * row.sum() for row in x])),
    "branching": lambda: Rows(lambda self, x: x.tanh() if x.shape[0] > 4 else x.cos() if x.shape[0] == 1 else x * x),
    "centred": lambda: Rows(lambda self, x: x.sin() - x.mean(0)),
    "spectral": lambda: Rows(
        lambda self, x: self.inner(x), inner=nn.utils.parametrizations.spectral_norm(nn.Linear(24, 24))
    ),
    "checkpointed": lambda: Rows(
        lambda self, x: torch.utils.checkpoint.checkpoint(self.first, x.tanh(), use_reentrant=False)
    ),
    "recurrent": lambda: Rows(
        recurrent,
        gru=nn.GRU(6, 8, batch_first=True, bidirectional=True),
        lstm=nn.LSTM(16, 9, 2, proj_size=5),
        rnn=nn.RNN(5, 7, nonlinearity="relu", bias=False),
    ),
    "packed": lambda: Rows(packed, lstm=nn.LSTM(4, 3, 2, bidirectional=True), gru=nn.GRU(6, 2, batch_first=True)),
    "variational": lambda: Rows(variational),
    "crossed": lambda: Rows(
        crossed, attention=nn.MultiheadAttention(4, 2, batch_first=True), bias=nn.Parameter(torch.randn(2, 6))
    ),
    "routed": lambda: Rows(routed, router=nn.Linear(24, 4), experts=nn.Parameter(torch.randn(4, 24, 24) / 5)),
}


def awkward(name):
    torch.manual_seed(0)
    return AWKWARD[name]()


class Mixed(nn.Module):
    """A text, a photo and a table by name, with batch norm, dropout, stochastic depth and a lazy layer."""

    def __init__(self, vocab_size, in_channels, num_outputs):
        super().__init__()
        self.words = nn.Embedding(vocab_size, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, 0.1, batch_first=True)
        self.looks = nn.Sequential(nn.Conv2d(in_channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout2d(0.1))
        self.head = nn.LazyLinear(num_outputs)

    def forward(self, review, photo, features, review_mask):
        words = self.encoder(self.words(review), src_key_padding_mask=~review_mask)[:, 0]
        looks = self.looks(photo).mean((2, 3))
        if self.training:
            looks = looks * looks.new_empty(len(looks), 1).bernoulli_(0.9)
        return self.head(torch.cat([words, looks, features], 1))


class Reader(nn.Module):
    """Attention that skips the padding, beside a recurrent layer, a dilated convolution and pooling."""

    def __init__(self, vocab_size, num_outputs):
        super().__init__()
        self.words, self.encoder = (
            nn.Embedding(vocab_size, 8),
            nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True),
        )
        self.gru, self.conv = nn.GRU(8, 8, batch_first=True), nn.Conv1d(8, 8, 3, padding=2, dilation=2)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(24, num_outputs))

    def forward(self, ids, attention_mask, lengths):
        x = self.words(ids)
        first = self.encoder(x, src_key_padding_mask=attention_mask == 0)[:, 0]
        last = self.gru(x)[0][torch.arange(len(x)), lengths - 1]
        return self.head(torch.cat([first, last, F.adaptive_max_pool1d(self.conv(x.mT), 1)[..., 0]], 1))


class Writer(nn.Module):
    """A language model with tied weights, which gives its own loss as nanoGPT does."""

    def __init__(self, vocab_size, max_length, causal=True):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, 16), nn.Embedding(max_length, 16)
        self.qkv, self.out, self.causal = nn.Linear(16, 48), nn.Linear(16, vocab_size, bias=False), causal
        self.out.weight = self.words.weight

    def forward(self, ids, targets=None):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        q, k, v = (it.unflatten(2, (2, 8)).transpose(1, 2) for it in self.qkv(x).split(16, 2))
        logits = self.out(x + F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2))
        return logits, None if targets is None else F.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=-1
        )


class Masking(Writer):
    """It hides the padding too, as transformers' models do, so the engine skips that."""

    def forward(self, ids, attention_mask):
        q, k, v = self.qkv(self.words(ids)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        places = torch.arange(ids.shape[1])
        visible = (places <= places[:, None]) & attention_mask.bool()[:, None, None]
        return self.out(F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2))


class Averager(nn.Module):
    """It takes the padding into its mean, behind a head that starts at zero."""

    def __init__(self, vocab_size, num_outputs):
        super().__init__()
        self.words, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, num_outputs, bias=False)
        self.encoder, self.act = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), GeluDropout()
        nn.init.zeros_(self.head.weight)

    def forward(self, ids, attention_mask):
        return self.head(self.act(self.encoder(self.words(ids), src_key_padding_mask=attention_mask == 0)).mean(1))


class Dilated(nn.Module):
    def __init__(self, vocab_size, num_classes):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, num_classes)
        self.layers = nn.Sequential(nn.Conv1d(8, 8, 3, 1, 2, dilation=2), nn.Conv1d(8, 8, 31, 1, 15, groups=8))

    def forward(self, ids, attention_mask):
        mixed = self.layers((self.embed(ids) * attention_mask[..., None]).mT)
        return self.head(mixed[:, :, 0])


class GeluDropout(nn.Module):
    def forward(self, x):
        return F.dropout(F.gelu(x), 0.1, self.training)


class Bag(nn.Embedding):
    def forward(self, ids, mask=None):
        return super().forward(ids).mean(1)


def contrastive(logits, targets):
    return ((logits @ logits.T).log_softmax(1) * (targets[:, None] == targets).triu(1)).sum(1)


class Counting(nn.BatchNorm1d):
    def forward(self, logits, targets):
        return F.cross_entropy(super().forward(logits), targets)


class Noisy(nn.Module):
    """Its bias learns the mean of each kind of random number."""

    def __init__(self):
        super().__init__()
        self.means = nn.Parameter(torch.zeros(8))

    def forward(self, x):
        ones = torch.ones(len(x), 50)
        draws = [
            torch.rand_like(ones), torch.randn_like(ones).square(), F.dropout(ones, 0.3, True).square(),
            torch.bernoulli(ones * 0.2), torch.randint(2, 6, ones.shape).float(), ones.clone().exponential_(4),
            ones.clone().uniform_(-1, 5), F.gumbel_softmax(ones, hard=True) * 5,
        ]  # fmt: skip
        return {"logits": x, "loss": (torch.stack(draws, 2).mean(1) - self.means).square().sum(1) / 2}


def plain(in_features, num_outputs, width=6):
    return nn.Sequential(nn.Linear(in_features, width), nn.Tanh(), nn.Linear(width, num_outputs))


def cross_entropy(logits, targets, factor):
    return -factor * logits.log_softmax(1).gather(1, targets[:, None])


def divergence(logits, targets, teacher):
    return F.kl_div((logits / 2).log_softmax(1), (teacher / 2).softmax(1), reduction="none").sum(1) * 4


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Clipping(Reversal):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-10, 10)


class Faulty(nn.Linear):
    def __init__(self, fault):
        super().__init__(3, 3)
        self.fault, self.calls, self.gate = fault, 0, nn.Parameter(torch.zeros(3))

    def forward(self, x, targets=None):
        x = super().forward(x)
        if self.fault == "raises":
            return x @ torch.ones(5, 3)
        if self.fault == "branches":
            return x if x.sum() > 0 else -x
        if self.fault == "selects":
            return x * x[x > 0].mean()
        if self.fault == "lacks":
            x = torch.lgamma(x)
            return torch.digamma(x)
        if self.fault == "counts":
            self.calls += 1
        if self.fault == "draws":
            return x * random.random()
        if self.fault == "squashes":
            return x.softmax(1)
        if self.fault == "clips":
            return Clipping.apply(x)
        if self.fault == "hides":
            return Reversal.apply(x) * self.gate
        if self.fault == "peeks":
            return x + F.one_hot(targets, 3)
        return Reversal.apply(x) if self.fault == "reverses" else x[:, :2] if self.fault == "narrow" else x
