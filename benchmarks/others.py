"""Ten programs of kinds that the other benchmarks lack: `python run.py --module others`."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn
from workloads import inference, training

WORKLOADS = {}


def program(build):
    WORKLOADS[build.__name__] = ("other", build)


def perceptron(*widths, activation=nn.Tanh):
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[m for pair in pairs for m in (nn.Linear(*pair), activation())][:-1])


@program
def state_space_model(dev, wrap):
    from transformers import MambaConfig, MambaModel

    model = MambaModel(MambaConfig(vocab_size=999, hidden_size=200, num_hidden_layers=3))
    model = model.eval().to(dev)
    ids = torch.randint(0, 999, (2, 90)).to(dev)
    return inference(wrap(lambda x: model(x, use_cache=False).last_hidden_state), [ids])


@program
def beam_search(dev, wrap):
    from transformers import BartConfig, BartForConditionalGeneration

    sizes = dict(d_model=256, vocab_size=8000, encoder_ffn_dim=1000, decoder_ffn_dim=1000)
    config = BartConfig(encoder_layers=3, decoder_layers=3, init_std=0.1, **sizes)
    model = BartForConditionalGeneration(config).eval().to(dev)
    options = dict(num_beams=4, min_new_tokens=12, max_new_tokens=12)
    options |= dict(return_dict_in_generate=True, output_scores=True)
    ids = torch.randint(4, 8000, (2, 70)).to(dev)
    return inference(lambda x: model.generate(x, **options).sequences_scores, [ids])


@program
def gradient_penalty(dev, wrap):
    """A GAN's critic, whose loss has a gradient in it."""
    widths = [(3, 32), (32, 64), (64, 100)]
    layers = [m for pair in widths for m in (nn.Conv2d(*pair, 4, 2, 1), nn.LeakyReLU(0.2))]
    critic = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1600, 1)).to(dev)
    real, fake = torch.randn(2, 20, 3, 32, 32).to(dev)
    mixture = torch.lerp(real, fake, torch.rand(20, 1, 1, 1).to(dev)).requires_grad_()

    def loss():
        (slope,) = torch.autograd.grad(critic(mixture).sum(), mixture, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        return critic(fake).mean() - critic(real).mean() + 10 * penalty

    return training(loss, torch.optim.RMSprop(critic.parameters(), 1e-6), wrap)


@program
def neural_ode(dev, wrap):
    field = perceptron(6, 90, 90, 6).to(dev)
    start, end = torch.randn(2, 200, 6).to(dev)

    def loss():
        y, h = start, 0.05
        for _ in range(20):
            k1 = field(y)
            k2 = field(y + h / 2 * k1)
            k3 = field(y + h / 2 * k2)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + field(y + h * k3))
        return F.mse_loss(y, end)

    return training(loss, torch.optim.Adam(field.parameters(), 1e-4), wrap)


@program
def speech_ctc(dev, wrap):
    convolutions = [nn.Conv1d(201, 150, 5, 2), nn.Hardswish(), nn.Conv1d(150, 150, 5), nn.GLU(1)]
    model = nn.Sequential(*convolutions, nn.Conv1d(75, 29, 1)).to(dev)
    sound, window = torch.randn(6, 32_000).to(dev), torch.hann_window(400).to(dev)
    text = torch.randint(1, 29, (6, 25)).to(dev)

    def loss():
        spectrum = torch.stft(sound, 400, 160, window=window, return_complex=True).abs().log1p()
        scores = model(spectrum).permute(2, 0, 1).log_softmax(2)
        return F.ctc_loss(scores, text, [len(scores)] * 6, [25] * 6)

    return training(loss, torch.optim.AdamW(model.parameters(), 1e-5), wrap)


@program
def box_suppression(dev, wrap):
    """What follows a detector: decode the boxes, keep the best, and drop those that overlap."""
    anchors = (torch.rand(20_000, 4) * 50 + 10).to(dev)

    def detect(head):
        scores, best = head[:, 4:].sigmoid().amax(1).topk(600)
        offsets, chosen = head[best, :4], anchors[best]
        centres = 10 * chosen[:, :2] + offsets[:, :2] * chosen[:, 2:]
        sides = chosen[:, 2:] * offsets[:, 2:].clamp(max=1).exp()
        low, high = centres - sides / 2, centres + sides / 2
        shared = torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)
        shared, areas = shared.clamp(min=0).prod(2), sides.prod(1)
        overlap = (shared / (areas[:, None] + areas - shared)).triu(1)
        return scores[overlap.amax(0) < 0.4].sum()

    return inference(wrap(detect), [torch.randn(20_000, 44).to(dev)])


@program
def gaussian_process(dev, wrap):
    x, y = torch.randn(500, 5).to(dev), torch.randn(500, 1).to(dev)
    scales, noise = (torch.zeros(size, device=dev, requires_grad=True) for size in (5, 1))

    def loss():
        z = x * scales.exp()
        kernel = (-0.5 * (z[:, None] - z).square().sum(2)).exp()
        factor = torch.linalg.cholesky(kernel + noise.exp() * torch.eye(500, device=dev))
        return (y * torch.cholesky_solve(y, factor)).sum() / 2 + factor.diagonal().log().sum()

    return training(loss, torch.optim.Adam([scales, noise], 1e-3), wrap)


@program
def radiance_field(dev, wrap):
    field = perceptron(36, 100, 100, 100, 4, activation=nn.ReLU).to(dev)
    origins, directions, colours = torch.rand(3, 300, 3).to(dev)
    depths = torch.linspace(0.1, 3, 48).to(dev)
    frequencies = (math.pi * 2.0 ** torch.arange(6)).to(dev)

    def loss():
        points = origins[:, None] + depths[:, None] * directions[:, None]
        angles = (points[..., None] * frequencies).flatten(2)
        raw = field(torch.cat([angles.sin(), angles.cos()], 2))
        opacity = 1 - (-F.softplus(raw[..., 3]) * 0.06).exp()
        passed = torch.cumprod(F.pad(1 - opacity[:, :-1], (1, 0), value=1), 1)
        return F.mse_loss(((opacity * passed)[..., None] * raw[..., :3].sigmoid()).sum(1), colours)

    return training(loss, torch.optim.Adam(field.parameters(), 1e-4), wrap)


@program
def policy_update(dev, wrap):
    """A step of PPO, with PyTorch's distributions and their checks of arguments."""
    actor, critic = perceptron(17, 64, 64, 6).to(dev), perceptron(17, 64, 64, 1).to(dev)
    spread = torch.zeros(6, device=dev, requires_grad=True)
    states, actions = torch.randn(256, 17).to(dev), torch.randn(256, 6).to(dev)
    before, returns = (torch.randn(256) - 8).to(dev), torch.randn(256).to(dev)

    def loss():
        policy = torch.distributions.Normal(actor(states), spread.exp())
        ratio = (policy.log_prob(actions).sum(1) - before).exp()
        errors = returns - critic(states).squeeze(1)
        advantage = ((errors - errors.mean()) / errors.std()).detach()
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        return errors.square().mean() - gain - 0.01 * policy.entropy().mean()

    parameters = [*actor.parameters(), *critic.parameters(), spread]
    return training(loss, torch.optim.Adam(parameters, 1e-5), wrap)


@program
def random_field(dev, wrap):
    """A tagger's conditional random field, whose likelihood is a loop over the words."""
    emit = nn.Sequential(nn.Embedding(3000, 100), nn.Linear(100, 21)).to(dev)
    transitions = torch.randn(21, 21).to(dev).requires_grad_()
    words, tags = torch.randint(0, 3000, (50, 32)).to(dev), torch.randint(0, 21, (50, 32)).to(dev)

    def loss():
        scores = emit(words)
        path = scores.gather(2, tags[..., None]).sum((0, 2))
        path = path + transitions[tags[:-1], tags[1:]].sum(0)
        total = scores[0]
        for position in range(1, len(words)):
            total = (total[:, :, None] + transitions).logsumexp(1) + scores[position]
        return (total.logsumexp(1) - path).mean()

    return training(loss, torch.optim.SGD([*emit.parameters(), transitions], 1e-3), wrap)
