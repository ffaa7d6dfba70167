// Each collective as calls to Gloo, and to the library's backend.

#include "torch/distributed/collective.h"

namespace weft::aten {
namespace {

using at::Tensor;
using Group = c10d::Backend;
using c10d::ReduceOp;
using Tensors = std::vector<Tensor>;

bool isBitwise(ReduceOp::RedOpType op) {
  return op == ReduceOp::BAND || op == ReduceOp::BOR || op == ReduceOp::BXOR;
}

/// What is left of a reduction once its terms have been multiplied by `factor`, if that is defined.
struct Reduction {
  Reduction(const ReduceOp& given, at::ScalarType type) : op(given) {
    const bool scales = op == ReduceOp::AVG || op == ReduceOp::PREMUL_SUM;
    TORCH_CHECK_VALUE(at::isIntegralType(type, /*includeBool=*/true) ? !scales : !isBitwise(op),
                      "cannot use ",
                      !scales               ? "a bitwise ReduceOp"
                      : op == ReduceOp::AVG ? "ReduceOp.AVG"
                                            : "ReduceOp.PREMUL_SUM",
                      " with tensors of ", type);
    static constexpr std::array kNcclTypes{at::kBool,     at::kByte,  at::kChar,
                                           at::kInt,      at::kLong,  at::kHalf,
                                           at::kBFloat16, at::kFloat, at::kDouble};
    suits_library = !isBitwise(op) && std::ranges::count(kNcclTypes, type) > 0;
    if (op != ReduceOp::PREMUL_SUM) return;
    const auto* given_factor =
        dynamic_cast<c10d::NCCLPreMulSumSupplement*>(given.supplement_.get());
    TORCH_CHECK_VALUE(given_factor != nullptr, "ReduceOp.PREMUL_SUM needs a factor");
    op = ReduceOp::SUM;
    factor = given_factor->tensor_factor.defined()
                 ? given_factor->tensor_factor.detach().reshape({})
                 : at::scalar_tensor(given_factor->double_factor, at::kDouble);
  }

  Collective collective(const char* name, Collective::Start in_gloo,
                        Collective::Start in_library) const {
    return {.name = name,
            .start = std::move(in_gloo),
            .start_in_library = suits_library ? std::move(in_library) : nullptr,
            .factor = factor};
  }

  ReduceOp::RedOpType op;
  Tensor factor;
  bool suits_library;
};

/// For a collective that merely moves bytes, which either backend does in the same way.
Collective movement(const char* name, const Collective::Start& start) {
  return {name, start, start};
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

/// A backend takes only some types, even where it merely moves them.
Tensor bytesOf(const Tensor& flat) { return flat.defined() ? flat.view(at::kByte) : flat; }

/// One for each rank, or none on a rank that has no such tensor.
std::vector<Tensors> piecesOf(const Tensor& flat, const Group& group) {
  if (!flat.defined()) return {};
  return {flat.view({group.getSize(), flat.numel() / group.getSize()}).unbind()};
}

}  // namespace

Collective Collective::broadcast(int64_t root) {
  return movement("c10d::broadcast",
                  [root](Group& group, const Tensor& input, const Tensor& output) {
                    Tensors tensors{bytesOf(input.defined() ? input : output)};
                    return Started{group.broadcast(tensors, {.rootRank = root})};
                  });
}

Collective Collective::reduce(const ReduceOp& given, at::ScalarType type,
                              std::optional<int64_t> root) {
  const Reduction reduction(given, type);
  const auto by = [root](ReduceOp::RedOpType op) {
    return [op, root](Group& group, const Tensor& input, const Tensor& output) {
      Tensors tensors{output.defined() ? output.copy_(input) : input.clone()};
      return Started{root ? group.reduce(tensors, {.reduceOp = op, .rootRank = *root})
                          : group.allreduce(tensors, {.reduceOp = op})};
    };
  };
  const Start average = [sum = by(ReduceOp::SUM)](Group& group, const Tensor& input,
                                                  const Tensor& output) {
    Started started = sum(group, input, output);
    if (output.defined())
      started.last_step = [output, size = group.getSize()] { output.div_(size); };
    return started;
  };
  return reduction.collective(root ? "c10d::reduce" : "c10d::all_reduce",
                              reduction.op == ReduceOp::AVG ? average : by(reduction.op),
                              by(reduction.op));
}

Collective Collective::reduceScatter(const ReduceOp& given, at::ScalarType type) {
  const Reduction reduction(given, type);
  // Gloo's own is an all-reduce, which sends twice as much.
  const auto in_gloo = [op = reduction.op](Group& group, const Tensor& input, Tensor output) {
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
  };
  const auto in_library = [op = reduction.op](Group& group, Tensor input, Tensor output) {
    return Started{group._reduce_scatter_base(output, input, {.reduceOp = op})};
  };
  return reduction.collective("c10d::reduce_scatter", in_gloo, in_library);
}

Collective Collective::gather(std::optional<int64_t> root) {
  const auto in_pieces = [root](Group& group, const Tensor& input, const Tensor& output) {
    std::vector<Tensors> pieces = piecesOf(bytesOf(output), group);
    Tensors inputs{bytesOf(input)};
    return Started{root ? group.gather(pieces, inputs, {.rootRank = *root})
                        : group.allgather(pieces, inputs)};
  };
  if (root) return movement("c10d::gather", in_pieces);
  // NCCL fills pieces from a buffer of its own.
  return {"c10d::all_gather", in_pieces,
          [](Group& group, const Tensor& input, const Tensor& output) {
            Tensor sent = bytesOf(input);
            Tensor received = bytesOf(output);
            return Started{group._allgather_base(received, sent)};
          }};
}

Collective Collective::scatter(int64_t root) {
  return movement("c10d::scatter", [root](Group& group, const Tensor& input, const Tensor& output) {
    std::vector<Tensors> pieces = piecesOf(bytesOf(input), group);
    Tensors outputs{bytesOf(output)};
    return Started{group.scatter(outputs, pieces, {.rootRank = root})};
  });
}

Collective Collective::allToAll(std::vector<int64_t> received, std::vector<int64_t> sent) {
  return movement("c10d::all_to_all", [received = std::move(received), sent = std::move(sent)](
                                          Group& group, const Tensor& input, const Tensor& output) {
    const auto in_bytes = [&](std::vector<int64_t> lengths) {
      for (int64_t& length : lengths) length *= input.element_size();
      return lengths;
    };
    Tensor from = bytesOf(input);
    Tensor to = bytesOf(output);
    std::vector<int64_t> received_bytes = in_bytes(received);
    std::vector<int64_t> sent_bytes = in_bytes(sent);
    return Started{group.alltoall_base(to, from, received_bytes, sent_bytes)};
  });
}

// These two stay with Gloo. NCCL has no tags and no receive from any rank, and hangs if both peers
// receive before they send.

Collective Collective::send(int peer, int tag) {
  return {"c10d::send",
          [peer, tag](Group& group, const Tensor& input, const Tensor& /*output*/) {
            Tensors inputs{input};
            return Started{group.send(inputs, peer, tag)};
          },
          /*start_in_library=*/nullptr, /*is_point_to_point=*/true};
}

Collective Collective::receive(std::optional<int> peer, int tag, std::shared_ptr<int> source) {
  return {"c10d::recv",
          [peer, tag, source = std::move(source)](Group& group, const Tensor& /*input*/,
                                                  const Tensor& output) {
            Tensors outputs{output};
            const auto work =
                peer ? group.recv(outputs, *peer, tag) : group.recvAnysource(outputs, tag);
            return Started{work, [work, source] { *source = work->sourceRank(); }};
          },
          /*start_in_library=*/nullptr, /*is_point_to_point=*/true};
}

}  // namespace weft::aten
