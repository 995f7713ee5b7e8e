#pragma once

#include "backend/backend.h"

extern const ga_sanitizer ga_nvtx_sanitizer;
