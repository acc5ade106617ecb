// opcache includes this, and uses none of it.
#pragma once
