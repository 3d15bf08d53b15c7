#define LARGE
#include "forms.c"
