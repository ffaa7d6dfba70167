#pragma once

#include "torch/dispatch/operator_table.h"

// One function for each file in this folder.

namespace weft::aten {

void addActivations(OperatorTable& table);
void addAttention(OperatorTable& table);
void addAttentionChoice(OperatorTable& table);
void addBatchNorm(OperatorTable& table);
void addProducts(OperatorTable& table);
void addConvolutions(OperatorTable& table);
void addCopies(OperatorTable& table);
void addCreation(OperatorTable& table);
void addEmbeddings(OperatorTable& table);
void addGroupNorm(OperatorTable& table);
void addInterpolation(OperatorTable& table);
void addIndexing(OperatorTable& table);
void addJoins(OperatorTable& table);
void addLayerNorm(OperatorTable& table);
void addLinear(OperatorTable& table);
void addLosses(OperatorTable& table);
void addMasks(OperatorTable& table);
void addPackedSequences(OperatorTable& table);
void addPointwise(OperatorTable& table);
void addPooling(OperatorTable& table);
void addQuantizedProducts(OperatorTable& table);
void addRandom(OperatorTable& table);
void addRecurrent(OperatorTable& table);
void addRecurrentLayers(OperatorTable& table);
void addReductions(OperatorTable& table);
void addSoftmax(OperatorTable& table);
void addSorting(OperatorTable& table);
void addTransformerLayers(OperatorTable& table);
void addViews(OperatorTable& table);

}  // namespace weft::aten
