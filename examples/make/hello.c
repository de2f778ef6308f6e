#include <stdio.h>

int main(void)
{
    puts("built in a workspace");
    return 0;
}
