#pragma once

#define RAILYARD_API __attribute__((visibility("default")))
