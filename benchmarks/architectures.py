"""More kinds of model, at sizes that are not round: `python run.py --module architectures`.

They guard against tuning for the main workloads alone.
"""

import torch
import torch.nn.functional as F
from torch import nn
from workloads import inference, training

WORKLOADS = {}


def architecture(build):
    """Registers an inference and a training workload for a model, its input and its forward."""

    def infer(dev, wrap):
        model, x, forward = build()
        model = model.eval().to(dev)
        return inference(wrap(lambda x: forward(model, x)), [x.to(dev)])

    def train(dev, wrap):
        model, x, forward = build()
        model, x = model.train().to(dev), x.to(dev)
        optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9)
        return training(lambda: forward(model, x).float().square().mean(), optimizer, wrap)

    WORKLOADS[f"{build.__name__}_infer"] = ("inference", infer)
    WORKLOADS[f"{build.__name__}_train"] = ("training", train)


def call(model, x):
    return model(x)


def hidden(model, x):
    return model(x).last_hidden_state


@architecture
def mobilenet():
    from transformers import MobileNetV2Config, MobileNetV2Model

    model = MobileNetV2Model(MobileNetV2Config(initializer_range=0.2))
    return model, torch.randn(3, 3, 150, 150), hidden


@architecture
def convnext():
    from transformers import ConvNextConfig, ConvNextModel

    config = ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 4, 2])
    return ConvNextModel(config), torch.randn(3, 3, 172, 172), hidden


@architecture
def vit():
    from transformers import ViTConfig, ViTModel

    sizes = dict(hidden_size=192, num_hidden_layers=4, num_attention_heads=3, intermediate_size=770)
    return (
        ViTModel(ViTConfig(**sizes), add_pooling_layer=False),
        torch.randn(3, 3, 224, 224),
        hidden,
    )


@architecture
def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = dict(n_embd=300, n_layer=3, n_head=6, vocab_size=5003, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(GPT2Config(**sizes, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0))
    ids = torch.randint(0, 5003, (3, 107))
    return model, ids, lambda model, x: model(x, use_cache=False).logits.topk(40).values


@architecture
def t5():
    from transformers import T5Config, T5EncoderModel

    sizes = dict(d_model=260, d_kv=52, d_ff=1000, num_layers=3, num_heads=5, vocab_size=999)
    return T5EncoderModel(T5Config(**sizes, dropout_rate=0)), torch.randint(0, 999, (3, 91)), hidden


@architecture
def whisper():
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    sizes = dict(d_model=192, encoder_layers=2, encoder_attention_heads=3, encoder_ffn_dim=700)
    model = WhisperEncoder(WhisperConfig(**sizes, max_source_positions=750))
    return model, torch.randn(1, 80, 1500), hidden


@architecture
def lstm():
    return nn.LSTM(100, 250, 2), torch.randn(45, 19, 100), lambda model, x: model(x)[0]


@architecture
def gru():
    model = nn.GRU(70, 130, bidirectional=True)
    return model, torch.randn(61, 11, 70), lambda model, x: model(x)[0]


@architecture
def unet():
    def block(inputs, outputs, stride=1):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
        return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.SiLU())

    def forward(model, x):
        top = model[0](x)
        middle = model[1](top)
        bottom = F.interpolate(model[2](middle), scale_factor=2)
        middle = model[3](torch.cat([middle, bottom], 1))
        middle = F.interpolate(middle, scale_factor=2, mode="bilinear")
        return model[5](model[4](torch.cat([top, middle], 1)))

    blocks = [block(3, 24), block(24, 48, 2), block(48, 100, 2), block(148, 48), block(72, 24)]
    model = nn.ModuleList([*blocks, nn.ConvTranspose2d(24, 5, 4, 2, 1)])
    return model, torch.randn(2, 3, 76, 92), forward


@architecture
def recommender():
    def forward(model, ids):
        fields = torch.stack([bag(ids[i]) for i, bag in enumerate(model[:-1])], 1)
        return model[-1](torch.cat([fields.flatten(1), (fields @ fields.mT).flatten(1)], 1))

    bags = [nn.EmbeddingBag(20_011, 36) for _ in range(7)]
    top = nn.Sequential(nn.Linear(7 * 36 + 49, 210), nn.ReLU(), nn.Linear(210, 1))
    return nn.ModuleList([*bags, top]), torch.randint(0, 20_011, (7, 500, 23)), forward


@architecture
def half_mlp():
    layers = [m for _ in range(3) for m in (nn.Linear(1000, 1000), nn.GELU())]
    return nn.Sequential(*layers).half(), torch.randn(5, 1000).half(), call
