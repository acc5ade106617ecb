// The base image: PHP with its modules started, before any tenant's settings are known.
#pragma once

// Starts the server's modules with no settings, so that the memory can become the base image.
bool base_image_prepare(void);

// Applies a tenant's settings to a copy of the base image, as a PHP-FPM child applies its pool's. Returns false if one
// of them had to be known before the modules started.
bool base_image_adopt_settings(void);
