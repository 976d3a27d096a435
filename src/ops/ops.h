// Includes the op definitions.
#pragma once

#include "ops/blocks.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/layers.h"
#include "ops/matmul.h"
#include "ops/nms.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "ops/window.h"
