// Starts ImageMagick for the imagick extension.
#pragma once

// Call this before each use of ImageMagick. The first call starts it, with a policy that fits the tenant.
void magick_start(void);
