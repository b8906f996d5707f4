/* Stands for the user's program that docs/guides/axl.md compiles. */
#include <axl.h>

int main(void) { return AXL_Init() != AXL_SUCCESS || AXL_Finalize() != AXL_SUCCESS; }
