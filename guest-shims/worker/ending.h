// How a request ended, as far as what it leaves behind is concerned.
#pragma once

enum ending {
    ENDING_COMPLETED,
    ENDING_EXITED,
    ENDING_CUT_OFF, // By an uncaught exception, a fatal error, its time limit or the loss of its client.
};
