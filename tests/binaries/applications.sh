# shellcheck shell=bash disable=SC2154
# The applications that ci/binaries runs: each on Open MPI, then on Convoy, and the answers must agree.

inputs=$repository/tests/binaries/inputs
applications=$cache/applications

# Unpacks the packages, and those of their dependencies that this machine lacks.
fetch_applications() {
    "$repository/bench/peers" openmpi >"$cache/peers"
    "$repository/ci/install-packages" libblas3 liblapack3
    [[ ! -e $applications/unpacked ]] || return 0
    mkdir -p "$applications/partial" && cd "$applications" || return
    apt-get -qq update
    apt-get -qqy -o APT::Sandbox::User=root -o Debug::NoLocking=1 -o Dir::Cache::archives="$PWD" \
        --no-install-recommends --download-only --reinstall install \
        {,lib}openfoam openfoam-examples lammps liblammps0 gromacs{,-data} quantum-espresso{,-data}
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
    touch unpacked
}

fetch_cp2k() {
    [[ -x $cache/cp2k/bin/cp2k.psmp ]] || micromamba create -qy -p "$cache/cp2k" -c conda-forge 'cp2k=2024.2=*openmpi*'
}

# Rmpi is compiled, so that is done anew against the installation under test.
fetch_rmpi() {
    "$repository/ci/install-packages" r-base-core
    [[ -e $cache/rmpi.tar.gz ]] || PYTHONPATH=$repository/ci python3 -Bc 'import pathlib, sys, suites.debian
suites.debian.fetch_source("rmpi", pathlib.Path(sys.argv[1]), "trixie")' "$cache/rmpi.tar.gz"
    rm -rf "$cache/r" && mkdir "$cache/r"
    RMPI_TYPE=OPENMPI RMPI_INCLUDE=$prefix/include RMPI_LIB_PATH=$prefix/lib LD_RUN_PATH=$prefix/lib \
        R CMD INSTALL --library="$cache/r" "$cache/rmpi.tar.gz" >"$cache/r/log" 2>&1 || { cat "$cache/r/log" && return 1; }
}

use_debians_programs() {
    local lib=$applications/usr/lib
    export LD_LIBRARY_PATH=$lib:$lib/${libraries##*/} PATH=$PATH:$applications/usr/bin
    peer=$(<"$cache/peers")/openmpi
}

# agree TOLERANCE COUNT: each of at least COUNT numbers in `found` is that near to its like in
# `expected`, relative to its size. The two libraries add in different orders.
agree() {
    paste <(grep -oE '\S+' expected) <(grep -oE '\S+' found) | awk -v tolerance="$1" -v least="$2" '
        NF != 2 || $0 !~ /^[-+.0-9eE\t]+$/ || ($1 - $2)^2 > (tolerance * $1)^2 {
            print "Open MPI gives " $1 ", and Convoy " $2; failed = 1
        }
        END { if (NR < least) print "only " NR " numbers were found"; exit failed || NR < least }' >>out
}

# on_peer COMMAND...: runs a job on the Open MPI in $peer, on this host, with its output in `out`.
on_peer() {
    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 LD_LIBRARY_PATH=$peer/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        timeout 1200 "$peer/bin/mpiexec" --allow-run-as-root --oversubscribe --bind-to none -n "$ranks" \
        --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1 "$@" >out 2>&1
}

# both ANSWERS COMMAND...: runs a job on the peer and on Convoy, and has the function ANSWERS write
# `expected` and `found`. The variables that `settings` names go to the other host.
both() {
    # The test host's /tmp lasts for one run, in which layouts of one size share the peer's answers.
    local kept=/tmp/$1.$ranks forwarded=() name
    if [[ ! -e $kept ]]; then
        mkdir .peer && cp -r ./* .peer
        (cd .peer && on_peer "${@:2}" && "$1" >../expected) || { cp .peer/out . && return 1; }
        cp expected "$kept"
    fi
    cp "$kept" expected
    for name in LD_LIBRARY_PATH "${settings[@]}"; do [[ ! -v $name ]] || forwarded+=(-x "$name"); done
    job "${forwarded[@]}" "${@:2}"
    "$1" >found
}

# The lid-driven cavity, refined until the fields that rank 0 collects make long messages.
openfoam() {
    use_debians_programs
    local settings=(WM_PROJECT_DIR FOAM_SIGFPE)
    export WM_PROJECT_DIR=$applications/usr/share/openfoam FOAM_SIGFPE=true
    cp -r "$applications"/usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/* .
    sed -i 's/(20 20 1)/(200 200 1)/' system/blockMeshDict
    sed -i -E 's/^(deltaT).*/\1 0.0005;/; s/^(endTime).*/\1 0.0015;/; s/^(writeInterval).*/\1 1;/' system/controlDict
    sed -i 's/^ *tolerance .*/& maxIter 30;/' system/fvSolution
    echo "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
        numberOfSubdomains $ranks; method simple; simpleCoeffs { n (2 $((ranks / 2)) 1); }" >system/decomposeParDict
    { blockMesh && decomposePar -fileHandler collated; } >out 2>&1
    both openfoam_answers "$applications/usr/bin/icoFoam" -parallel -fileHandler collated
    grep -q 'trapFpe: Floating point exception trapping enabled' out
    agree 1e-4 60000
}

# The Courant numbers of each step, and the velocities at the end that are not near zero.
openfoam_answers() {
    sed -nE 's/^Courant Number mean: (\S+) max: (\S+)/\1 \2/p' out
    sed -nE 's/^\((\S+) (\S+) \S+\)$/\1 \2/p' processors*/0.0015/U | awk '{ print 1 + $1, 1 + $2 }'
}

cp2k() {
    local peer=$cache/cp2k settings=(CP2K_DATA_DIR)
    export CP2K_DATA_DIR=$peer/share/cp2k/data
    cp "$inputs/water.inp" .
    both cp2k_answers "$peer/bin/cp2k.psmp" -i water.inp
    agree 1e-6 19
}

cp2k_answers() { awk '/ENERGY\| Total/ { print $NF } NF == 6 && $3 ~ /^[OH]$/ { print $4, $5, $6 }' out; }

lammps() {
    use_debians_programs
    cp "$inputs/salt.lammps" .
    both lammps_answers "$applications/usr/bin/lmp" -in salt.lammps
    agree 1e-8 24
}

lammps_answers() { sed -n '/^Step/,/^Loop/ { /^ *[0-9]/p }' out; }

# On 4 ranks, one does the FFT for the other three.
gromacs() {
    use_debians_programs
    local settings=(GMXLIB)
    export GMXLIB=$applications/usr/share/gromacs/top
    {
        gmx genconf -f "$GMXLIB/spc216.gro" -nbox 2 2 2 -o water.gro
        gmx grompp -f "$inputs/water.mdp" -p "$inputs/water.top" -c water.gro
    } >out 2>&1
    both gromacs_answers "$applications/usr/bin/gmx_mpi_d" mdrun -npme $((ranks / 4)) -dlb no -notunepme -pin off
    agree 1e-7 20
}

gromacs_answers() {
    printf '%s\n' Potential Kinetic-En. Pressure | gmx_d energy -dp >energy.log 2>&1
    grep -v '^[#@]' energy.xvg
}

# On 4 ranks there are two pools of k-points.
espresso() {
    use_debians_programs
    local settings=(ESPRESSO_PSEUDO)
    export ESPRESSO_PSEUDO=$applications/usr/share/espresso/pseudo
    cp "$inputs/silicon.pw" .
    both espresso_answers "$applications/usr/bin/pw.x" -nk $((ranks / 2)) -in silicon.pw
    agree 1e-5 7
}

espresso_answers() { sed -nE 's/^! +total energy += +(\S+) Ry/\1/p; s/^ +atom .* force =//p' out; }

# It has no peer to agree with, since it is built for Convoy: its scripts check their own results.
rmpi() {
    local launch=("$prefix/bin/mpiexec" --timeout 600 --host "$hosts" --bind-to none -x R_LIBS="$cache/r")
    "${launch[@]}" Rscript "$inputs/collect.R" >out 2>&1
    (($(grep -c '^rank . passed' out) == ranks))
    "${launch[@]}" -n 1 Rscript "$inputs/workers.R" >out 2>&1
    grep -q 'the workers passed' out
}
