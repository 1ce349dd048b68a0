#pragma once

#include <minitvm/autodiff.h>
#include <minitvm/autodiff_engine.h>
#include <minitvm/autodiff_rules.h>
#include <minitvm/bench.h>
#include <minitvm/data_type.h>
#include <minitvm/error.h>
#include <minitvm/executable.h>
#include <minitvm/graph.h>
#include <minitvm/graph_builder.h>
#include <minitvm/mixed_training.h>
#include <minitvm/precision.h>
#include <minitvm/target.h>
#include <minitvm/tensor.h>
#include <minitvm/train.h>
#include <minitvm/verify.h>
