// Each collective as calls to Gloo.

#include "torch/distributed/collective.h"

namespace weft::aten {
namespace {

using at::Tensor;
using c10d::Backend;
using c10d::ReduceOp;
using Tensors = std::vector<Tensor>;

void checkReduction(ReduceOp::RedOpType op, at::ScalarType type) {
  TORCH_CHECK_NOT_IMPLEMENTED(op != ReduceOp::PREMUL_SUM,
                              "weft has no ReduceOp.PREMUL_SUM; multiply first");
  const bool is_bitwise = op == ReduceOp::BAND || op == ReduceOp::BOR || op == ReduceOp::BXOR;
  const bool is_whole = at::isIntegralType(type, /*includeBool=*/true);
  TORCH_CHECK_VALUE(op == ReduceOp::AVG ? !is_whole : is_whole || !is_bitwise, "cannot use ",
                    is_bitwise ? "a bitwise ReduceOp" : "ReduceOp.AVG", " with tensors of ", type);
}

void combine(ReduceOp::RedOpType op, Tensor& total, const Tensor& a, const Tensor& b) {
  switch (op) {
    case ReduceOp::PRODUCT: at::mul_out(total, a, b); break;
    case ReduceOp::MIN: at::minimum_out(total, a, b); break;
    case ReduceOp::MAX: at::maximum_out(total, a, b); break;
    case ReduceOp::BAND: at::bitwise_and_out(total, a, b); break;
    case ReduceOp::BOR: at::bitwise_or_out(total, a, b); break;
    case ReduceOp::BXOR: at::bitwise_xor_out(total, a, b); break;
    default: at::add_out(total, a, b);
  }
}

/// Gloo takes only some types, even where it merely moves them.
Tensor bytesOf(const Tensor& flat) { return flat.defined() ? flat.view(at::kByte) : flat; }

/// One for each rank, or none on a rank that has no such tensor.
std::vector<Tensors> piecesOf(const Tensor& flat, const Backend& group) {
  if (!flat.defined()) return {};
  return {flat.view({group.getSize(), flat.numel() / group.getSize()}).unbind()};
}

}  // namespace

Collective Collective::broadcast(int64_t root) {
  return {"c10d::broadcast", [root](Backend& group, const Tensor& input, const Tensor& output) {
            Tensors tensors{bytesOf(input.defined() ? input : output)};
            return Started{group.broadcast(tensors, {.rootRank = root})};
          }};
}

Collective Collective::reduce(const ReduceOp& reduction, at::ScalarType type,
                              std::optional<int64_t> root) {
  const ReduceOp::RedOpType op = reduction;
  checkReduction(op, type);
  return {root ? "c10d::reduce" : "c10d::all_reduce",
          [op, root](Backend& group, const Tensor& input, const Tensor& output) {
            Tensors tensors{output.defined() ? output.copy_(input) : input.clone()};
            const ReduceOp plain = op == ReduceOp::AVG ? ReduceOp::SUM : op;
            Started started{root ? group.reduce(tensors, {.reduceOp = plain, .rootRank = *root})
                                 : group.allreduce(tensors, {.reduceOp = plain})};
            if (op == ReduceOp::AVG)
              started.last_step = [total = tensors[0], size = group.getSize()] {
                total.div_(size);
              };
            return started;
          }};
}

/// Gloo's own is an all-reduce, which sends twice as much.
Collective Collective::reduceScatter(const ReduceOp& reduction, at::ScalarType type) {
  const ReduceOp::RedOpType op = reduction;
  checkReduction(op, type);
  return {"c10d::reduce_scatter", [op](Backend& group, const Tensor& input, Tensor output) {
            const Tensor terms = at::empty_like(input);
            Tensor sent = bytesOf(input);
            Tensor received = bytesOf(terms);
            std::vector<int64_t> even;
            return Started{group.alltoall_base(received, sent, even, even),
                           [op, output, pieces = piecesOf(terms, group)[0]]() mutable {
                             if (pieces.size() == 1) output.copy_(pieces[0]);
                             for (size_t i = 1; i < pieces.size(); ++i)
                               combine(op, output, i == 1 ? pieces[0] : output, pieces[i]);
                             if (op == ReduceOp::AVG) output.div_(std::ssize(pieces));
                           }};
          }};
}

Collective Collective::gather(std::optional<int64_t> root) {
  return {root ? "c10d::gather" : "c10d::all_gather",
          [root](Backend& group, const Tensor& input, const Tensor& output) {
            std::vector<Tensors> pieces = piecesOf(bytesOf(output), group);
            Tensors inputs{bytesOf(input)};
            return Started{root ? group.gather(pieces, inputs, {.rootRank = *root})
                                : group.allgather(pieces, inputs)};
          }};
}

Collective Collective::scatter(int64_t root) {
  return {"c10d::scatter", [root](Backend& group, const Tensor& input, const Tensor& output) {
            std::vector<Tensors> pieces = piecesOf(bytesOf(input), group);
            Tensors outputs{bytesOf(output)};
            return Started{group.scatter(outputs, pieces, {.rootRank = root})};
          }};
}

Collective Collective::allToAll(std::vector<int64_t> received, std::vector<int64_t> sent) {
  return {"c10d::all_to_all", [received = std::move(received), sent = std::move(sent)](
                                  Backend& group, Tensor input, Tensor output) mutable {
            return Started{group.alltoall_base(output, input, received, sent)};
          }};
}

Collective Collective::send(int peer, int tag) {
  return {"c10d::send",
          [peer, tag](Backend& group, const Tensor& input, const Tensor& /*output*/) {
            Tensors inputs{input};
            return Started{group.send(inputs, peer, tag)};
          },
          /*is_point_to_point=*/true};
}

Collective Collective::receive(std::optional<int> peer, int tag, std::shared_ptr<int> source) {
  return {"c10d::recv",
          [peer, tag, source = std::move(source)](Backend& group, const Tensor& /*input*/,
                                                  const Tensor& output) {
            Tensors outputs{output};
            const auto work =
                peer ? group.recv(outputs, *peer, tag) : group.recvAnysource(outputs, tag);
            return Started{work, [work, source] { *source = work->sourceRank(); }};
          },
          /*is_point_to_point=*/true};
}

}  // namespace weft::aten
