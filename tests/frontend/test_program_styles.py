"""Ways in which people write their programs, and what import must make of each."""

from pathlib import Path

import pytest
import yaml

from cuco_ray.errors import UserError
from cuco_ray.frontend.cuda.importer import Importer
from cuco_ray.frontend.cuda.program import UserProgram
from cuco_ray.frontend.cuda.program_run import ProgramRunner
from cuco_ray.frontend.cuda.region import TIMED, find_region
from cuco_ray.frontend.cuda.samples import ShapeSampler
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from tests.cli.command import contents

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")

IDLE = "__global__ void idle() {}"
WITH_MPI = """#include <mpi.h>
#include <nccl.h>
%s
int main(int argc, char** argv) {
  int rank, n = 4096;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ncclComm_t comm;
  ncclCommInitRank(&comm, 2, ncclUniqueId(), rank);
  float *x, *y;
  cudaMalloc(&x, n * sizeof(float));
  cudaMalloc(&y, n * sizeof(float));
  %s
}
"""


def written(folder, body, top=""):
    (folder / "main.cu").write_text(WITH_MPI % (top, body))
    return folder / "main.cu"


def runner_for(folder, file):
    return ProgramRunner(UserProgram.read([file]), Topology("sim"), folder)


def imported(folder, file):
    return Importer(UserProgram.read([file]), Topology("sim"), JudgeSettings(), folder)


def names(region):
    return [[event["name"] for event in region.work(rank)] for rank in range(region.run.world)]


def test_nested_timers_a_cubic_kernel_and_host_code_around_it(tmp_path):
    importer = imported(tmp_path, PROGRAMS / "pairs.cu")
    draft = importer.draft
    assert draft.questions == []
    assert names(draft.regions[0]) == [["", "ncclSend", "ncclRecv", ""]] * 2
    assert [shape["n"] for shape in importer.proved_at] == [32, 35]
    assert "Reference" not in draft.files()["host.cu"]


def test_a_kernel_that_assumes_whole_blocks_requires_them(tmp_path):
    kernel = """template <typename T>  // so that `tile` is a weak symbol
    __global__ void mirror(const T* x, T* y, int n) {
      __shared__ T tile[64];
      const int i = blockIdx.x * 64 + threadIdx.x;
      if (i >= n) return;
      tile[threadIdx.x] = x[i];
      __syncthreads();
      y[i] = tile[63 - threadIdx.x];
    }"""
    body = """mirror<<<(n + 63) / 64, 64>>>(x, y, n);
    ncclAllReduce(y, y, n, ncclFloat, ncclSum, comm, 0);"""
    draft = imported(tmp_path, written(tmp_path, body, kernel)).draft
    assert draft.questions == []
    assert yaml.safe_load(draft.files()["workload.yaml"])["require"][-1] == "n % 256 == 0"


@pytest.mark.parametrize("wait", ["", "cudaStreamSynchronize(one);"])
def test_a_race_between_the_programs_streams_is_named(tmp_path, wait):
    kernel = """__global__ void twice(const float* x, float* y) {
      y[blockIdx.x] = 2 * x[blockIdx.x];
    }"""
    body = f"""cudaStream_t one, two;
    cudaStreamCreate(&one);
    cudaStreamCreate(&two);
    twice<<<n, 1, 0, one>>>(x, y);
    {wait}
    ncclAllReduce(y, y, n, ncclFloat, ncclSum, comm, two);"""
    asked = imported(tmp_path, written(tmp_path, body, kernel)).draft.questions
    race = "twice writes y while ncclAllReduce may be using it on another stream"
    assert [race in question for question in asked] == ([] if wait else [True])


def test_batches_of_too_much_data_on_a_given_number_of_gpus(tmp_path):
    runner = runner_for(tmp_path, PROGRAMS / "batches.cu")
    sampler = ShapeSampler(runner, 2)
    assert [runner.sizes[index].name for index in sampler.too_large] == ["samples"]
    assert names(sampler.at({}).region) == [["ncclAllReduce"]] * 2
    assert runner.sizes[runner.rank_count].name == "gpus"
    assert {sample.region.run.world for sample in sampler.in_other_worlds()} == {3, 4}


def test_a_dim_that_is_too_large_to_run_keeps_its_value(tmp_path):
    body = """const size_t count = 5000000000;
    cudaMalloc(&x, count * sizeof(float));
    idle<<<1 << 20, 32>>>();
    ncclAllReduce(x, x, count, ncclFloat, ncclSum, comm, 0);"""
    sampler = ShapeSampler(runner_for(tmp_path, written(tmp_path, body, IDLE)), 2)
    assert list(sampler.own_shape.values()) == [5000000000 // 16]
    assert list(sampler.full_shape.values()) == [5000000000]


def test_a_long_loop_in_which_no_rank_waits_for_another(tmp_path):
    body = """const int passes = 32000;
    idle<<<1 << 20, 32>>>();  // too much to simulate
    const double start = MPI_Wtime();
    for (int i = 0; i < passes; ++i) ncclAllReduce(x, y, n, ncclFloat, ncclSum, comm, 0);
    return MPI_Wtime() < start;"""
    runner = runner_for(tmp_path, written(tmp_path, body, IDLE))
    sampler = ShapeSampler(runner, 2)
    region = sampler.at({}).region
    assert (region.how, names(region)) == (TIMED, [["ncclAllReduce"]] * 2)
    assert max(len(sample.region.run.events) for sample in sampler.samples()[1:]) < 50


@pytest.mark.parametrize("blocks", [200, 4000])  # it goes dry after its first pass, or in it
def test_calls_that_follow_the_data_are_seen_though_the_run_goes_dry(tmp_path, blocks):
    kernel = "__global__ void mark(float* x) { *x = 1; }"
    body = """for (int pass = 0; pass < 40; ++pass) {
      float wanted = 0;
      mark<<<BLOCKS, 32>>>(x);
      ncclAllReduce(x, x, 1, ncclFloat, ncclSum, comm, 0);
      cudaMemcpy(&wanted, x, sizeof wanted, cudaMemcpyDeviceToHost);
      if (wanted) ncclBcast(y, n, ncclFloat, 0, comm, 0);
    }"""
    draft = imported(tmp_path, written(tmp_path, body.replace("BLOCKS", str(blocks)), kernel)).draft
    assert draft.regions[0].run.is_dry
    assert ("ncclBcast" in draft.files()["host.cu"]) == (blocks == 200)
    assert "main.cu:17: the calls that follow depend on what" in "".join(draft.questions)


def test_mpi_has_uneven_collectives_and_refuses_only_what_is_called(tmp_path):
    body = """int counts[] = {1, 2}, offsets[] = {3, 0}, all[] = {1, 2, 3, 4}, own[2] = {};
    MPI_Scatterv(all, counts, offsets, MPI_INT, own, counts[rank], MPI_INT, 1, MPI_COMM_WORLD);
    own[0] *= 10;
    MPI_Allgatherv(own, counts[rank], MPI_INT, all, counts, offsets, MPI_INT, MPI_COMM_WORLD);
    if (all[0] != 10 || all[1] != 2 || all[2] != 3 || all[3] != 40) return 1;
    MPI_File file;
    int from_file = 0;
    if (from_file) MPI_File_open(MPI_COMM_WORLD, "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    ncclAllReduce(x, y, n, ncclFloat, ncclSum, comm, 0);"""
    runner = runner_for(tmp_path, written(tmp_path, body))
    assert names(find_region(runner, runner.run(2, {}))) == [["ncclAllReduce"]] * 2
    runner.reduced = {[size.name for size in runner.sizes].index("from_file"): 1}
    with pytest.raises(UserError, match=r"calls MPI_File_open, .* Use fread"):
        ShapeSampler(runner, 2)


def test_the_program_sees_its_own_writes_and_the_users_files_stay(tmp_path, monkeypatch):
    body = """if (rank) return 0;
    const auto text = [](const char* name) {
      std::string line;
      std::getline(std::ifstream(name), line);
      return line;
    };
    std::ofstream("by stream") << "new";
    std::ofstream("link") << "new";
    FILE* log = fopen("appended", "a");
    fputs(" more", log), fclose(log);
    write(open("by descriptor", O_WRONLY), "N", 1);
    std::ofstream("draft") << "final";
    if (rename("draft", "renamed") || remove("removed") || !remove("absent")) return 3;
    if (system("echo new > by_shell; rm -r folder; mv moved elsewhere")) return 4;
    const std::string seen = text("by stream") + text("linked") + text("appended") +
        text("by descriptor") + text("renamed") + text("by_shell") + text("untouched");
    return seen != "newnewold moreNldfinalnewold";"""
    top = "".join(f"#include <{name}>\n" for name in ("fstream", "fcntl.h", "unistd.h")) + IDLE
    (mine := tmp_path / "mine").mkdir()
    (mine / "folder").mkdir()
    names = "by stream,linked,appended,by descriptor,renamed,removed,by_shell,moved,untouched"
    for name in [*names.split(","), "folder/inner"]:
        (mine / name).write_text("old")
    (mine / "link").symlink_to("linked")
    before = contents(mine)
    monkeypatch.chdir(mine)
    assert runner_for(tmp_path, written(tmp_path, body, top)).run(2, {}).failure == ""
    assert contents(mine) == before


def test_a_count_may_not_outgrow_the_buffer_that_pads_it(tmp_path):
    body = """const int used = 1024, capacity = 2048;
  float *packed, *padded;
  cudaMalloc(&packed, used * sizeof(float));
  cudaMalloc(&padded, capacity * sizeof(float));
  // cuco-ray: step begin
  cudaMemcpyAsync(padded, packed, used * sizeof(float), cudaMemcpyDeviceToDevice);
  ncclAllReduce(padded, padded, capacity, ncclFloat, ncclSum, comm, 0);
  ncclAllReduce(x, y, n, ncclFloat, ncclSum, comm, 0);
  // cuco-ray: step end"""
    draft = imported(tmp_path, written(tmp_path, body)).draft
    assert draft.questions == []
    manifest = yaml.safe_load(draft.files()["workload.yaml"])
    assert manifest["dims"] == {"n": 4096, "used": 1024, "capacity": 2048}
    assert [rule for rule in manifest["require"] if "<" in rule] == ["used <= capacity"]


def test_a_solver_that_seems_to_converge_at_once_in_a_dry_run_and_its_extents(tmp_path):
    importer = imported(tmp_path, PROGRAMS / "relax.cu")
    assert (importer.draft.questions, len(importer.proved_at)) == ([], 2)
    buffers = yaml.safe_load(importer.draft.files()["workload.yaml"])["buffers"]
    assert buffers["from"]["shape"] == ["pairs + pairs", "width"]
    assert buffers["both"]["shape"] == [2, "pairs + pairs", "width"]
