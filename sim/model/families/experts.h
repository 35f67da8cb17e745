// Which layers have experts, and how they are chosen, in each family's spelling.
#pragma once

#include "sim/model/families/families.h"

void read_deepseek_experts(const ConfigReader *reader, const Family *family, ModelConfig *config);
void read_qwen_experts(const ConfigReader *reader, const Family *family, ModelConfig *config);
