-- gpumem from LuaJIT, with no header and no binding.
local ffi = require("ffi")

ffi.cdef [[
typedef struct { uint32_t struct_size, flags, kind, reserved; } buffer_options;
typedef struct { uint32_t struct_size, kind; void *address; size_t size; const char *label; } block;
const char *gpumem_last_error_message(void);
const char *gpumem_status_name(int32_t status);
int32_t gpumem_context_create(const void *options, void **out);
int32_t gpumem_context_snapshot(void *context, uint32_t kind,
                                void (*visit)(void *, const block *), void *user_data);
int32_t gpumem_context_free(void *context);
int32_t gpumem_buffer_from_host(void *context, const void *source, size_t size,
                                const buffer_options *options, void **out);
int32_t gpumem_buffer_read(void *buffer, size_t offset, void *destination, size_t size);
int32_t gpumem_buffer_free_async(void *buffer);
]]
local gpumem = ffi.load("libgpumem.so.1")
local PINNED = 1

local function check(status)
    if status ~= 0 then
        local name = ffi.string(gpumem.gpumem_status_name(status))
        error(name .. ": " .. ffi.string(gpumem.gpumem_last_error_message()), 0)
    end
end

local function make_buffer(context, text)
    local options = ffi.new("buffer_options", {ffi.sizeof("buffer_options"), 0, PINNED})
    local out = ffi.new("void *[1]")
    check(gpumem.gpumem_buffer_from_host(context, text, #text, options, out))
    return ffi.gc(out[0], gpumem.gpumem_buffer_free_async) -- a finalizer must not wait
end

local function read(buffer, offset, size)
    local bytes = ffi.new("char[?]", size)
    check(gpumem.gpumem_buffer_read(buffer, offset, bytes, size))
    return ffi.string(bytes, size)
end

-- This callback runs on the calling thread, which is the only kind that LuaJIT can take.
local function live_bytes(context)
    local total = 0
    local visit = ffi.cast("void (*)(void *, const block *)", function(_, block)
        total = total + tonumber(block.size)
    end)
    local status = gpumem.gpumem_context_snapshot(context, PINNED, visit, nil)
    visit:free()
    check(status)
    return total
end

local out = ffi.new("void *[1]")
check(gpumem.gpumem_context_create(nil, out))
local context = out[0]

local buffer = make_buffer(context, "Hello, GPU")
print(read(buffer, 7, 3))
print(select(2, pcall(read, buffer, 7, 4)))
print(live_bytes(context) .. " bytes live")
buffer = nil
collectgarbage()
print(live_bytes(context) .. " bytes live")
check(gpumem.gpumem_context_free(context))
