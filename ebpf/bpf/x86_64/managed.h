// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Rules for .NET's code.
#pragma once

#include "../dotnet/jit_rule.h"
