// The `main` of a test program under Catch2 version 2. Version 3 ships its own.
#define CATCH_CONFIG_MAIN
#include "support/catch.h"
