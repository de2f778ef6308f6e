/* The actions that carry out the policy's duties. */
#pragma once

#include "provider/workspace/action.h"

/* By enum duty. */
extern const struct action_type *const duty_actions[];
