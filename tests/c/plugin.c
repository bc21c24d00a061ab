#include "burn.h"

void plugin_work(void)
{
    burn(200);
}
