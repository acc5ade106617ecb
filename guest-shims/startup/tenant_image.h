// Gives each copy of a tenant's image what it must not share with the others: random seeds, a process id and a clock.
#pragma once

// Call it last, before a tenant's image is made.
void tenant_image_freeze(void);

// Call it first in each task. It acts only once in each copy of the image.
void tenant_image_resume(void);
