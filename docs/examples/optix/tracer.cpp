#include "tracer.hpp"

#include <optix_function_table_definition.h>
#include <optix_stack_size.h>

#include <cstdio>
#include <vector>

#include "scene.hpp"

namespace {

// Every gpumem buffer is aligned to 256 bytes.
static_assert(256 % OPTIX_ACCEL_BUFFER_BYTE_ALIGNMENT == 0);
static_assert(OPTIX_SBT_RECORD_HEADER_SIZE % OPTIX_SBT_RECORD_ALIGNMENT == 0);

constexpr unsigned trace_depth = 1; // only ray generation traces

void check_optix(OptixResult result, const char *call, const char *log = "") {
    if (result != OPTIX_SUCCESS) {
        throw std::runtime_error(std::string(call) + ": " + optixGetErrorName(result) + "\n" + log);
    }
}

/// For the calls that compile. `call` takes the log and its size.
void check_logged(const char *name, auto call) {
    std::vector<char> log(1 << 16);
    size_t size = log.size() - 1;
    check_optix(call(log.data(), &size), name, log.data());
}

void print_message(unsigned /*level*/, const char *tag, const char *message, void * /*data*/) {
    std::fprintf(stderr, "OptiX %s: %s\n", tag, message);
}

/// The buffers of one OptiX call. gpumem cannot see that work, so it is told of each.
class Uses {
public:
    explicit Uses(gpumem_stream_t stream) : stream_(stream) {}

    CUdeviceptr begin(gpumem_buffer_t buffer, uint32_t access) {
        void *address = nullptr;
        check(gpumem_buffer_begin_use(buffer, access, stream_, &address));
        open_.emplace_back(buffer, access);
        return reinterpret_cast<CUdeviceptr>(address);
    }
    void end() const {
        for (const auto &[buffer, access] : open_) {
            check(gpumem_buffer_end_use(buffer, access, stream_));
        }
    }

private:
    gpumem_stream_t stream_;
    std::vector<std::pair<gpumem_buffer_t, uint32_t>> open_;
};

} // namespace

Tracer::Tracer(gpumem_context_t context, const std::string &ptx) : context_(context) {
    gpumem_stream_t stream = nullptr;
    check(gpumem_stream_create(context, nullptr, &stream));
    stream_.reset(stream);
    gpumem_stream_info_t info{};
    info.struct_size = sizeof info;
    check(gpumem_stream_get_info(stream, &info));
    raw_stream_ = static_cast<CUstream>(info.raw);

    check(gpumem_context_make_current(context));
    check_optix(optixInit(), "optixInit");
    OptixDeviceContextOptions options{};
    options.logCallbackFunction = print_message;
    options.logCallbackLevel = 3; // warnings and worse
    OptixDeviceContext optix = nullptr;
    check_optix(optixDeviceContextCreate(nullptr, &options, &optix), "optixDeviceContextCreate");
    optix_.reset(optix);

    build_pipeline(ptx);
    build_binding_table();
    build_scene();
}

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): OptiX wants its structs zeroed first.
void Tracer::build_pipeline(const std::string &ptx) {
    const OptixModuleCompileOptions module_options{};
    OptixPipelineCompileOptions options{};
    options.traversableGraphFlags = OPTIX_TRAVERSABLE_GRAPH_FLAG_ALLOW_SINGLE_GAS;
    options.numPayloadValues = 2;
    options.numAttributeValues = 2;
    options.pipelineLaunchParamsVariableName = "parameters";
    options.usesPrimitiveTypeFlags = unsigned(OPTIX_PRIMITIVE_TYPE_FLAGS_TRIANGLE);
    OptixModule programs = nullptr;
    check_logged("optixModuleCreate", [&](char *log, size_t *size) {
        return optixModuleCreate(optix_.get(), &module_options, &options, ptx.data(), ptx.size(),
                                 log, size, &programs);
    });

    std::array<OptixProgramGroupDesc, 3> groups{};
    groups[0].kind = OPTIX_PROGRAM_GROUP_KIND_RAYGEN;
    groups[0].raygen = {programs, "__raygen__record"};
    groups[1].kind = OPTIX_PROGRAM_GROUP_KIND_MISS;
    groups[1].miss = {programs, "__miss__report"};
    groups[2].kind = OPTIX_PROGRAM_GROUP_KIND_HITGROUP;
    groups[2].hitgroup = {programs, "__closesthit__report", nullptr, nullptr, nullptr, nullptr};
    const OptixProgramGroupOptions group_options{};
    for (size_t index = 0; index < groups.size(); ++index) {
        check_logged("optixProgramGroupCreate", [&](char *log, size_t *size) {
            return optixProgramGroupCreate(optix_.get(), &groups[index], 1, &group_options, log,
                                           size, &groups_[index]);
        });
    }

    OptixPipelineLinkOptions link_options{};
    link_options.maxTraceDepth = trace_depth;
    check_logged("optixPipelineCreate", [&](char *log, size_t *size) {
        return optixPipelineCreate(optix_.get(), &options, &link_options, groups_.data(),
                                   groups_.size(), log, size, &pipeline_);
    });

    OptixStackSizes sizes{};
    for (OptixProgramGroup group : groups_) {
        check_optix(optixUtilAccumulateStackSizes(group, &sizes, pipeline_),
                    "optixUtilAccumulateStackSizes");
    }
    unsigned from_traversal = 0;
    unsigned from_state = 0;
    unsigned continuation = 0;
    check_optix(optixUtilComputeStackSizes(&sizes, trace_depth, 0, 0, &from_traversal, &from_state,
                                           &continuation),
                "optixUtilComputeStackSizes");
    check_optix(optixPipelineSetStackSize(pipeline_, from_traversal, from_state, continuation, 1),
                "optixPipelineSetStackSize");
}

void Tracer::build_binding_table() {
    alignas(OPTIX_SBT_RECORD_ALIGNMENT) char records[3][OPTIX_SBT_RECORD_HEADER_SIZE]{};
    for (size_t index = 0; index < groups_.size(); ++index) {
        check_optix(optixSbtRecordPackHeader(groups_[index], records[index]),
                    "optixSbtRecordPackHeader");
    }
    records_ = upload(context_, records, sizeof records);
}

void Tracer::build_scene() {
    std::vector<unsigned char> reaches(ray_count);
    for (unsigned ray = 0; ray < ray_count; ++ray) {
        reaches[ray] = reach_of(ray);
    }
    reaches_ = upload(context_, reaches.data(), reaches.size());

    Uses uses(stream_.get());
    const std::vector<float> coordinates = scene_vertices();
    const Buffer vertices =
        upload(context_, coordinates.data(), coordinates.size() * sizeof(float));
    const CUdeviceptr first_vertex = uses.begin(vertices.get(), GPUMEM_ACCESS_READ);
    const unsigned flags = OPTIX_GEOMETRY_FLAG_DISABLE_ANYHIT;
    OptixBuildInput input{};
    input.type = OPTIX_BUILD_INPUT_TYPE_TRIANGLES;
    input.triangleArray.vertexBuffers = &first_vertex;
    input.triangleArray.numVertices = coordinates.size() / 3;
    input.triangleArray.vertexFormat = OPTIX_VERTEX_FORMAT_FLOAT3;
    input.triangleArray.vertexStrideInBytes = 3 * sizeof(float);
    input.triangleArray.flags = &flags;
    input.triangleArray.numSbtRecords = 1;

    OptixAccelBuildOptions options{};
    options.operation = OPTIX_BUILD_OPERATION_BUILD;
    OptixAccelBufferSizes sizes{};
    check_optix(optixAccelComputeMemoryUsage(optix_.get(), &options, &input, 1, &sizes),
                "optixAccelComputeMemoryUsage");
    const Buffer scratch = allocate(context_, sizes.tempSizeInBytes);
    structure_ = allocate(context_, sizes.outputSizeInBytes);
    check_optix(optixAccelBuild(optix_.get(), raw_stream_, &options, &input, 1,
                                uses.begin(scratch.get(), GPUMEM_ACCESS_READ_WRITE),
                                sizes.tempSizeInBytes,
                                uses.begin(structure_.get(), GPUMEM_ACCESS_READ_WRITE),
                                sizes.outputSizeInBytes, &scene_, nullptr, 0),
                "optixAccelBuild");
    // The scratch and the vertices can now be freed: their memory is reused only after the build.
    uses.end();
}
// NOLINTEND(bugprone-invalid-enum-default-initialization)

void Tracer::launch(gpumem_buffer_t heap, gpumem_buffer_t blocks) const {
    Uses uses(stream_.get());
    uses.begin(structure_.get(), GPUMEM_ACCESS_READ);
    const LaunchParameters parameters{
        scene_,
        reinterpret_cast<gpumem_device_heap *>(uses.begin(heap, GPUMEM_ACCESS_READ_WRITE)),
        reinterpret_cast<unsigned char *>(uses.begin(reaches_.get(), GPUMEM_ACCESS_READ)),
        reinterpret_cast<unsigned **>(uses.begin(blocks, GPUMEM_ACCESS_READ_WRITE)),
    };
    const Buffer on_device = upload(context_, &parameters, sizeof parameters);

    OptixShaderBindingTable table{};
    table.raygenRecord = uses.begin(records_.get(), GPUMEM_ACCESS_READ);
    table.missRecordBase = table.raygenRecord + OPTIX_SBT_RECORD_HEADER_SIZE;
    table.missRecordStrideInBytes = OPTIX_SBT_RECORD_HEADER_SIZE;
    table.missRecordCount = 1;
    table.hitgroupRecordBase = table.missRecordBase + OPTIX_SBT_RECORD_HEADER_SIZE;
    table.hitgroupRecordStrideInBytes = OPTIX_SBT_RECORD_HEADER_SIZE;
    table.hitgroupRecordCount = 1;

    check_optix(optixLaunch(pipeline_, raw_stream_, uses.begin(on_device.get(), GPUMEM_ACCESS_READ),
                            sizeof parameters, &table, image_side, image_side, 1),
                "optixLaunch");
    uses.end();
}
