/* Gives an example's `main` another symbol. A macro would cost it its implicit `return 0`. */
#pragma once

int main(GPUMEM_MAIN_PARAMETERS) __asm__(GPUMEM_MAIN_SYMBOL);
