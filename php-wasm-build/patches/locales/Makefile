# Packs the locales of Debian's locales-all, and those in the folder MORE.
archive.bin:
	php -n -d memory_limit=-1 pack.php $@ usr/lib/locale $(MORE)
