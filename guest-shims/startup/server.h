// Starts PHP to serve requests.
#pragma once

// Starts the server's SAPI and PHP's modules. Returns false if PHP fails to start.
bool server_start(void);
