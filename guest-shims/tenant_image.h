#pragma once

// Call the first last of all before a tenant's image is made, and the second first of all in each task.
void tenant_image_freeze(void);
void tenant_image_resume(void);
