// Trains a small network with libtorch, on the CPU and on weft, with no Python.

#include <torch/torch.h>
#include <weft/weft.h>

#include <iostream>

namespace {

float finalLoss(torch::Device device) {
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(8, 32), torch::nn::GELU(),
                              torch::nn::Linear(32, 1));
  model->to(device);
  const torch::Tensor x = torch::randn({256, 8}).to(device);
  const torch::Tensor y = x.sin().sum(1, /*keepdim=*/true);
  torch::optim::Adam optimizer(model->parameters(), 1e-2);
  torch::Tensor loss;
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    loss = torch::mse_loss(model->forward(x), y);
    loss.backward();
    optimizer.step();
    weft::sync();
  }
  return loss.item<float>();
}

}  // namespace

int main() {
  const float on_weft = finalLoss(weft::device());
  const float on_cpu = finalLoss(torch::kCPU);
  std::cout << "loss on weft " << on_weft << ", on the CPU " << on_cpu << '\n';
  return std::abs(on_weft / on_cpu - 1) < 1e-3 ? 0 : 1;
}
