"""The zoo's list. A recipe names a class, its inputs, and what `SMALL` alone does not get right."""

from dataclasses import dataclass, field

from .inputs import (
    IMAGE_TOKEN,
    SIDE,
    VOCABULARY,
    clicks,
    decoder,
    floats,
    ids,
    image,
    joined,
    picture_sizes,
    prompt,
    text,
    video,
    waveform,
)

FORMS = ("exported", "decomposed", "dynamic")


def same(value, names):
    return dict.fromkeys(names.split(), value)


# Each of these replaces a default, in whichever configs and sub-configs have one of that name.
SMALL = {
    **same(VOCABULARY, "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size"),
    **same(32, "hidden_size d_model n_embd dim emb_dim embedding_size embedding_dim"),
    **same(32, "projection_dim word_embed_proj_dim pooler_hidden_size"),
    **same(48, "intermediate_size d_ff d_inner ffn_dim hidden_dim dff ffn_hidden_size mlp_dim"),
    **same(48, "encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp shared_intermediate_size"),
    **same(16, "moe_intermediate_size shared_expert_intermediate_size"),
    **same(1, "num_hidden_layers num_layers n_layer n_layers num_decoder_layers"),
    **same(1, "encoder_layers decoder_layers num_encoder_layers"),
    **same(4, "num_attention_heads num_heads n_head n_heads attention_heads"),
    **same(4, "encoder_attention_heads decoder_attention_heads"),
    **same(2, "num_key_value_heads"),
    **same(8, "head_dim d_kv d_head qk_rope_head_dim qk_nope_head_dim v_head_dim"),
    **same(16, "kv_lora_rank q_lora_rank"),
    **same(4, "num_experts num_local_experts n_routed_experts moe_num_experts rotary_dim"),
    **same(2, "num_experts_per_tok moe_k"),
    **same(1, "n_group topk_group n_shared_experts"),
    **same(0, "first_k_dense_replace"),
    **same(128, "max_position_embeddings n_positions"),
    **same(6, "sliding_window"),
    **same(1, "pad_token_id"),
    **same(2, "bos_token_id eos_token_id decoder_start_token_id"),
    **same(IMAGE_TOKEN, "image_token_id image_token_index audio_token_id audio_token_index"),
    "image_size": SIDE,
    "patch_size": 8,
    "use_cache": False,
}


@dataclass
class Recipe:
    family: str
    model: str
    inputs: object
    config: dict = field(default_factory=dict)


RECIPES = {}


def add(family, inputs, models, **config):
    for model in models.split():
        RECIPES[model] = Recipe(family, model, inputs, config)


def causal(names):
    return " ".join(f"{name}ForCausalLM" for name in names.split())


def bare(names):
    return " ".join(f"{name}Model" for name in names.split())


def generating(names):
    return " ".join(f"{name}ForConditionalGeneration" for name in names.split())


PICTURE = image()
TRANSLATION = joined(text, decoder)
TWO_LAYERS = {"num_hidden_layers": 2}

# Mixtures of experts.
add("experts", text, causal("Mixtral Qwen2Moe Qwen3Moe Olmoe GraniteMoe Phimoe GptOss Glm4Moe"))
add("experts", text, causal("MiniMaxM2 FlexOlmo GraniteMoeShared Cohere2Moe Afmoe ExaoneMoe"))
add("experts", text, causal("Dots1"), n_routed_experts=4, n_shared_experts=1, num_experts_per_tok=2)
add("experts", text, causal("JetMoe"), kv_channels=8)
add("experts", text, causal("MiniMax"), block_size=4, **TWO_LAYERS)
add("experts", text, causal("Lfm2Moe"), layer_types=["conv", "full_attention"], num_dense_layers=0,
    **TWO_LAYERS)  # fmt: skip
add("experts", TRANSLATION, generating("SwitchTransformers"), num_sparse_encoder_layers=1,
    num_sparse_decoder_layers=1)  # fmt: skip
add("experts", text, causal("DeepseekV2 DeepseekV3"), num_key_value_heads=4, num_experts_per_tok=2)
add("experts", text, causal("Ernie4_5_Moe"), moe_layer_start_index=0)
add("experts", text, causal("Llama4"), attention_chunk_size=4)
add("experts", text, causal("HunYuanMoEV1"), head_dim=8)

# Images or sounds with text.
LLAVA = joined(prompt(16), PICTURE)
add("multimodal", LLAVA, generating("Llava"))
add("multimodal", LLAVA, generating("VipLlava"), vision_feature_layers=[-1, -2])
add("multimodal", LLAVA, generating("PaliGemma"))
add("multimodal", joined(prompt(4), PICTURE), generating("Gemma3"), mm_tokens_per_image=4)
add("multimodal", joined(prompt(4), PICTURE), generating("AyaVision"))
add("multimodal", joined(text, PICTURE), bare("CLIP Siglip ChineseCLIP AltCLIP Blip CLIPSeg"))
add("multimodal", joined(text, PICTURE), bare("OwlViT MetaClip2 Aimv2"))
add("multimodal", joined(ids, PICTURE), causal("Git"))
add("multimodal", joined(ids, PICTURE), generating("Blip"))
add("multimodal", joined(prompt(4), PICTURE), generating("InternVL"), vision_config={
    "model_type": "internvl_vision", "image_size": SIDE, "patch_size": 8})  # fmt: skip
add("multimodal", joined(prompt(4), PICTURE, picture_sizes), generating("Mistral3"))
add("multimodal", joined(prompt(4), floats("pixel_values", 1, 3, SIDE, SIDE)),
    generating("Idefics3 SmolVLM"))  # fmt: skip
add("multimodal", joined(text, floats("visual_embeds", 5, 512)), bare("VisualBert"))
add("multimodal", joined(text, PICTURE), bare("LayoutLMv3"), input_size=SIDE, coordinate_size=6,
    shape_size=4)  # fmt: skip

# State-space and other recurrent models.
MAMBA_2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 4}
add("state-space", text, causal("Mamba FalconMamba"), state_size=4)
add("state-space", text, causal("Mamba2"), head_dim=16, n_groups=1, state_size=4, chunk_size=4)
add("state-space", text, causal("Bamba"), attn_layer_indices=[1], **MAMBA_2, **TWO_LAYERS)
add("state-space", text, causal("FalconH1"), mamba_d_ssm=64, **MAMBA_2)
add("state-space", text, causal("Jamba"), attn_layer_period=2, attn_layer_offset=1,
    use_mamba_kernels=False, mamba_d_state=4, **TWO_LAYERS)  # fmt: skip
add("state-space", text, causal("Lfm2"), layer_types=["conv", "full_attention"], **TWO_LAYERS)
add("state-space", text, causal("RecurrentGemma"), lru_width=32, num_hidden_layers=3)
add("state-space", text, causal("GraniteMoeHybrid"), layer_types=["mamba", "attention"], **MAMBA_2,
    **TWO_LAYERS)  # fmt: skip
# PyTorch takes minutes to trace this one with a dynamic length, so only its batch varies.
add("state-space", lambda batch, _: text(batch, 8), causal("Qwen3Next"),
    layer_types=["linear_attention", "full_attention"], linear_key_head_dim=8,
    linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=2,
    **TWO_LAYERS)  # fmt: skip
add("state-space", floats("past_values", 32, 2), bare("PatchTST PatchTSMixer"),
    num_input_channels=2, context_length=32, patch_length=8, patch_stride=8)  # fmt: skip
add("state-space", ids, causal("Rwkv"), **TWO_LAYERS)

# Sound.
CONVOLUTIONS = {
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
add("audio", waveform(), "Wav2Vec2ForCTC", **CONVOLUTIONS)
add("audio", waveform(), bare("Hubert WavLM UniSpeech UniSpeechSat Data2VecAudio"), **CONVOLUTIONS)
add("audio", waveform(), bare("Wav2Vec2Conformer SEW SEWD"), **CONVOLUTIONS)
add("audio", floats("input_features", None, 160), bare("Wav2Vec2Bert"))
add("audio", joined(floats("input_features", 80, 40), decoder), generating("Whisper"),
    max_source_positions=20)  # fmt: skip
add("audio", joined(floats("input_features", None, 80), decoder), bare("Speech2Text"),
    conv_channels=16)  # fmt: skip
add("audio", floats("input_values", 36, 26), bare("AST"), max_length=36, num_mel_bins=26)
add("audio", joined(floats("input_values", 2000), decoder), bare("Moonshine"),
    encoder_num_hidden_layers=1, decoder_num_hidden_layers=1, encoder_num_attention_heads=2,
    decoder_num_attention_heads=2)  # fmt: skip
add("audio", waveform(1), bare("Encodec"), num_filters=4, upsampling_ratios=[4, 4],
    codebook_size=16, num_lstm_layers=1, target_bandwidths=[12.0])  # fmt: skip
add("audio", waveform(), "Wav2Vec2ForXVector", tdnn_dim=(8, 8), tdnn_kernel=(3, 1),
    tdnn_dilation=(2, 1), xvector_output_dim=8, **CONVOLUTIONS)  # fmt: skip
add("audio", joined(floats("input_features", None, 80), floats("noise_sequence", None, 64)),
    "UnivNetModel", num_mel_bins=80, model_hidden_channels=4, resblock_kernel_sizes=[3],
    resblock_stride_sizes=[4], resblock_dilation_sizes=[[1, 3]])  # fmt: skip
add("audio", waveform(1), bare("Dac"), encoder_hidden_size=4, decoder_hidden_size=16,
    downsampling_ratios=[2, 4], n_codebooks=2, codebook_size=16)  # fmt: skip
add("audio", floats("input_features", None, 80), "ParakeetEncoder", num_key_value_heads=4,
    subsampling_conv_channels=8)  # fmt: skip
add("audio", floats("spectrogram", None, 80), "SpeechT5HifiGan", upsample_initial_channel=16,
    upsample_rates=[4], upsample_kernel_sizes=[8], resblock_kernel_sizes=[3],
    resblock_dilation_sizes=[[1, 3]])  # fmt: skip

# Detection, segmentation and depth.
STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}
RESNET = {"model_type": "resnet", "embedding_size": 8, **STAGES, "out_indices": [1, 2]}
DETR = {"backbone_config": RESNET, "num_queries": 5}
add("detection", PICTURE, "DetrForObjectDetection ConditionalDetrForObjectDetection", **DETR)
add("detection", PICTURE, "TableTransformerForObjectDetection DabDetrForObjectDetection", **DETR)
add("detection", PICTURE, "DeformableDetrForObjectDetection", num_feature_levels=2, **DETR,
    decoder_layers=2)  # fmt: skip
add("detection", PICTURE, "YolosForObjectDetection", image_size=[SIDE, SIDE],
    num_detection_tokens=5)  # fmt: skip
add("detection", joined(text, PICTURE), "Owlv2ForObjectDetection")
add("detection", PICTURE, "Mask2FormerForUniversalSegmentation", num_queries=5, hidden_dim=32,
    feature_size=32, mask_feature_size=32, encoder_feedforward_dim=48, dim_feedforward=48,
    decoder_layers=2, backbone_config=RESNET | {"depths": [1] * 4, "hidden_sizes": [16] * 4,
    "out_indices": [1, 2, 3, 4]})  # fmt: skip
add("detection", joined(PICTURE, clicks), "SamModel", vision_config={
    "model_type": "sam_vision_model", "output_channels": 32, "num_pos_feats": 16, "window_size": 3,
    "global_attn_indexes": [1], "mlp_dim": 48, **TWO_LAYERS})  # fmt: skip
add("detection", PICTURE, "DepthAnythingForDepthEstimation", reassemble_hidden_size=32,
    backbone_config={"model_type": "dinov2", "out_indices": [1, 2], "reshape_hidden_states": False,
    **TWO_LAYERS}, neck_hidden_sizes=[8, 16], reassemble_factors=[2, 1],
    fusion_hidden_size=16)  # fmt: skip
# With its usual small weights, the scores that order its queries differ only by rounding.
add("detection", PICTURE, "RTDetrForObjectDetection", num_queries=5, encoder_hidden_dim=32,
    backbone_config=RESNET | {"model_type": "rt_detr_resnet"}, encoder_in_channels=[16, 32],
    feat_strides=[4, 8], decoder_in_channels=[32, 32], num_feature_levels=2, encode_proj_layers=[1],
    initializer_range=0.2)  # fmt: skip
add("detection", PICTURE, "UperNetForSemanticSegmentation", backbone_config=RESNET,
    use_auxiliary_head=False)  # fmt: skip
PYRAMID = STAGES | {
    "num_encoder_blocks": 2,
    "num_attention_heads": [1, 2],
    "sr_ratios": [2, 1],
    "patch_sizes": [7, 3],
    "strides": [4, 2],
    "mlp_ratios": [2, 2],
}
add("detection", PICTURE, "SegformerForSemanticSegmentation", decoder_hidden_size=16, **PYRAMID)
add("detection", PICTURE, "GLPNForDepthEstimation", decoder_hidden_size=16, **PYRAMID)
add("detection", PICTURE, "DPTForDepthEstimation", backbone_out_indices=[0, 1],
    neck_hidden_sizes=[8, 16], reassemble_factors=[2, 0.5], fusion_hidden_size=16,
    **TWO_LAYERS)  # fmt: skip

# Images and video.
add("vision", PICTURE, "ViTForImageClassification")
add("vision", PICTURE, bare("DeiT Dinov2 Dinov2WithRegisters IJepa ViTMSN VitDet"))
add("vision", PICTURE, bare("DINOv3ViT"), num_attention_heads=2)
add("vision", PICTURE, bare("MobileViT"), hidden_sizes=[8, 8, 8], patch_size=2,
    neck_hidden_sizes=[4, 4, 4, 8, 8, 8, 16])  # fmt: skip
add("vision", PICTURE, bare("EfficientNet"), width_coefficient=0.1, depth_coefficient=0.1,
    hidden_dim=128)  # fmt: skip
add("vision", PICTURE, "Swin2SRForImageSuperResolution", embed_dim=8, depths=[2], num_heads=[2],
    window_size=4, patch_size=1)  # fmt: skip
add("vision", PICTURE, bare("Beit Data2VecVision"), use_relative_position_bias=True)
add("vision", PICTURE, "ResNetForImageClassification", **STAGES)
add("vision", PICTURE, bare("ConvNext ConvNextV2"), num_stages=2, patch_size=4, **STAGES)
add("vision", PICTURE, bare("RegNet"), groups_width=8, **STAGES)
add("vision", PICTURE, bare("Bit"), num_groups=2, **STAGES)
add("vision", PICTURE, bare("MobileNetV1 MobileNetV2"), depth_multiplier=0.25)
add("vision", PICTURE, bare("Swin Swinv2 DonutSwin"), embed_dim=8, depths=[2, 1], num_heads=[1, 2],
    window_size=4, patch_size=4)  # fmt: skip
add("vision", PICTURE, bare("FocalNet"), embed_dim=8, patch_size=4, **STAGES)
add("vision", PICTURE, bare("PoolFormer PvtV2"), **PYRAMID)
add("vision", PICTURE, bare("Cvt"), embed_dim=[8, 8, 16], num_heads=[1, 1, 2], depth=[1, 2, 3])
add("vision", PICTURE, bare("SwiftFormer"), depths=[1, 1], embed_dims=[8, 16])
add("vision", video, bare("VideoMAE Timesformer"), num_frames=4)
add("vision", video, bare("Vivit"), num_frames=4, tubelet_size=[2, 8, 8])

# Text: encoders, both halves, and decoders.
add("text", text, "BertForMaskedLM RobertaForSequenceClassification DistilBertForQuestionAnswering")
add("text", text, bare("Albert Electra Deberta DebertaV2 MPNet XLMRoberta Ernie RoFormer ConvBert"))
add("text", text, bare("MegatronBert RemBert Data2VecText Nystromformer LayoutLM XLM"))
add("text", text, bare("SqueezeBert Splinter NomicBert EuroBert XLNet MobileBert"))
add("text", text, bare("ModernBert"), local_attention=4, **TWO_LAYERS)
add("text", text, bare("Esm"), vocab_size=VOCABULARY, pad_token_id=1,
    position_embedding_type="rotary")  # fmt: skip
add("text", text, bare("BigBird"), attention_type="original_full")
add("text", ids, bare("FNet"))
add("text", text, bare("Longformer"), attention_window=4)
add("text", text, bare("Funnel"), block_sizes=[1, 1])
add("text", text, bare("Canine"), num_hash_buckets=128, local_transformer_stride=4)
add("text", text, bare("Luke"), entity_vocab_size=16)
add("text", text, bare("IBert Flaubert Yoso MarkupLM"))
add("text", TRANSLATION, generating("T5 MT5 UMT5 LongT5 Bart MBart Pegasus Blenderbot M2M100"))
add("text", TRANSLATION, generating("PLBart Mvp BlenderbotSmall PegasusX") + " MarianMTModel")
add("text", text, "GPT2LMHeadModel OpenAIGPTLMHeadModel CTRLLMHeadModel")
add("text", text, causal("Llama Mistral Qwen2 Qwen3 Gemma Gemma2 Phi Phi3 GPTNeoX GPTJ OPT Bloom"))
add("text", text, causal("Falcon Mpt StableLm Starcoder2 Olmo Olmo2 Olmo3 Cohere Cohere2 Granite"))
add("text", text, causal("GPTBigCode CodeGen XGLM BioGpt Persimmon Glm Glm4 Helium"))
add("text", text, causal("Nemotron"), num_key_value_heads=2)
add("text", text, causal("SmolLM3 Exaone4 Arcee Apertus DiffLlama Ernie4_5 SeedOss BitNet"))
add("text", text, causal("Gemma3"), layer_types=["sliding_attention", "full_attention"],
    **TWO_LAYERS)  # fmt: skip
add("text", text, causal("GPTNeo"), attention_types=[[["local"], 1]], window_size=4)

DECODERS = [name for name in RECIPES if name.endswith(("ForCausalLM", "LMHeadModel"))]
# Those that `pyinterp export` refuses, with a part of its reason.
CANNOT_GENERATE = {
    **same("keeps a LinearAttention", causal("Mamba FalconMamba Mamba2 Bamba FalconH1 Jamba Lfm2")),
    **same("keeps a LinearAttention", causal("Lfm2Moe GraniteMoeHybrid Qwen3Next")),
    **same("keeps a MiniMaxCache", causal("MiniMax")),
    **same("keeps no KV cache", causal("RecurrentGemma Rwkv") + " OpenAIGPTLMHeadModel"),
    **same("branches on a tensor's values", causal("Git")),
}
