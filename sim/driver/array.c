/* Arrays. They take memory and have no contents, since nothing here can read them. */
#include <stdlib.h>

#include "driver/capture.h"
#include "driver/context.h"

enum {
    LONGEST_SIDE = 1 << 17,
    MOST_LEVELS = 18,
};

struct CUarray_st {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    size_t charged;
};

struct CUmipmappedArray_st {
    struct object object;
    CUarray levels[MOST_LEVELS];
};

/* Returns 0 for the packed and planar formats, which are not simulated. */
static size_t channel_size(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

static CUresult check(const CUDA_ARRAY3D_DESCRIPTOR *shape, CUcontext *context)
{
    TRY(context_current(context));
    REQUIRE(shape && shape->Width > 0 && shape->Width <= LONGEST_SIDE);
    REQUIRE(shape->Height <= LONGEST_SIDE && shape->Depth <= LONGEST_SIDE);
    REQUIRE(has_layers(shape) ? shape->Depth > 0 : shape->Height > 0 || shape->Depth == 0);
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4);
    if (!channel_size(shape->Format) ||
        shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_ERROR_NOT_SUPPORTED;
    return capture_check_unsafe();
}

static void dispose(struct object *object)
{
    device_refund(object->context->device, ((CUarray)object)->charged);
    free(object);
}

static CUresult create(CUcontext context, const CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray *array)
{
    size_t size = channel_size(shape->Format) * shape->NumChannels * shape->Width *
                  (shape->Height ? shape->Height : 1) * (shape->Depth ? shape->Depth : 1);
    TRY(device_charge(context->device, size));
    CUarray made = object_new(sizeof *made, OBJECT_ARRAY, context, dispose);
    if (!made) {
        device_refund(context->device, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    made->shape = *shape;
    made->charged = size;
    *array = made;
    return CUDA_SUCCESS;
}

CUresult cuArray3DCreate_v2(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(check(pAllocateArray, &context));
    REQUIRE(pHandle);
    return create(context, pAllocateArray, pHandle);
}

CUresult cuArrayCreate_v2(CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    REQUIRE(flat);
    return cuArray3DCreate_v2(pHandle,
                              &(CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format,
                                                         flat->NumChannels, 0});
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *pArrayDescriptor, CUarray hArray)
{
    DRIVER_ENTER();
    if (!object_find(hArray, OBJECT_ARRAY))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(pArrayDescriptor);
    *pArrayDescriptor = hArray->shape;
    return CUDA_SUCCESS;
}

CUresult cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR *pArrayDescriptor, CUarray hArray)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(cuArray3DGetDescriptor_v2(&shape, hArray));
    REQUIRE(pArrayDescriptor && shape.Depth == 0);
    *pArrayDescriptor =
        (CUDA_ARRAY_DESCRIPTOR){shape.Width, shape.Height, shape.Format, shape.NumChannels};
    return CUDA_SUCCESS;
}

static CUresult destroy(const void *handle, enum object_kind kind)
{
    struct object *object = object_find(handle, kind);
    if (!object || object->parent)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_check_unsafe());
    object_destroy(object);
    return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray hArray)
{
    DRIVER_ENTER();
    return destroy(hArray, OBJECT_ARRAY);
}

/* Returns whether the side could shrink. */
static bool halve(size_t *side)
{
    bool shrinks = *side > 1;
    *side >>= shrinks;
    return shrinks;
}

/* There is always one level, and never one after that of a single element. */
static CUresult add_levels(CUmipmappedArray mipmap, CUDA_ARRAY3D_DESCRIPTOR shape, unsigned count)
{
    for (unsigned level = 0;; level++) {
        TRY(create(mipmap->object.context, &shape, &mipmap->levels[level]));
        mipmap->levels[level]->object.parent = &mipmap->object;
        int halved = halve(&shape.Width) + halve(&shape.Height) +
                     (!has_layers(&shape) && halve(&shape.Depth));
        if (halved == 0 || level + 1 >= count)
            return CUDA_SUCCESS;
    }
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *pHandle,
                                const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                unsigned int numMipmapLevels)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(check(pMipmappedArrayDesc, &context));
    REQUIRE(pHandle);
    CUmipmappedArray made = object_new(sizeof *made, OBJECT_MIPMAP, context, object_free);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = add_levels(made, *pMipmappedArrayDesc, numMipmapLevels);
    if (result == CUDA_SUCCESS)
        *pHandle = made;
    else
        object_destroy(&made->object);
    return result;
}

CUresult cuMipmappedArrayGetLevel(CUarray *pLevelArray, CUmipmappedArray hMipmappedArray,
                                  unsigned int level)
{
    DRIVER_ENTER();
    if (!object_find(hMipmappedArray, OBJECT_MIPMAP))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(pLevelArray && level < MOST_LEVELS && hMipmappedArray->levels[level]);
    *pLevelArray = hMipmappedArray->levels[level];
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray hMipmappedArray)
{
    DRIVER_ENTER();
    return destroy(hMipmappedArray, OBJECT_MIPMAP);
}
