# shellcheck shell=bash

# Usage: use_apt_with FOLDER "TYPE SUITE"...
# Points apt, in this shell only, at these suites of Debian on this machine's mirrors. Its lists are kept in FOLDER.
use_apt_with() {
  local work=$1 entry label mirror
  mkdir -p "$work"/{lists/partial,cache,none}
  for entry in "${@:2}"; do
    [[ $entry == *-security ]] && label=Debian-Security || label=Debian
    # shellcheck disable=SC2016 # The field is for apt to fill in.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: $label" | sed -n 1p)
    echo "${entry% *} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${entry#* } main"
  done >"$work/sources.list"
  cat >"$work/apt.conf" <<CONF
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "$work/none";
Dir::State::Lists "$work/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$work/cache";
APT::Sandbox::User "$(id -un)";
CONF
  export APT_CONFIG=$work/apt.conf
  apt-get update -qq --error-on=any
}
